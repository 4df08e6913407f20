package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/cli/whatif"
	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// simulation is the flags of `weir simulate`.
type simulation struct {
	pattern  whatif.Pattern
	arrivals string
	compare  bool
	zone     calendar.Zone
	hours    calendar.Hours
	ttl      time.Duration
}

func simulateCommand() *cobra.Command {
	var s simulation
	cmd := &cobra.Command{
		Use:   "simulate LIMIT...",
		Short: "Chart what limits would do to some traffic, with no servers",
		Long: `Play one tenant's traffic through the real limiters, in order, to a sink that
answers at once. Up to 5 limits are shown side by side, for up to 5,000,000 messages.

The traffic is a pattern, scaled to the first limit as far as no flag sets it,
or a CSV with the column time and optionally count and cost.`,
		Example: `  weir simulate 100/s --compare
  weir simulate "10/s burst=50" "10/s leaky" --pattern burst --size 200
  weir simulate "20/s + 10000/day fixed" --arrivals monday.csv`,
		Args: arguments(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			c := &call{output: outputOf(cmd), ctx: cmd.Context(), cmd: cmd, args: args}
			return errors.Join(s.run(c), c.flush())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&s.compare, "compare", false, "show the one limit under all five algorithms")
	flags.Var(into("file", &s.arrivals, parseText), "arrivals", "a CSV of arrivals, or - for standard input")
	flags.StringVar(&s.pattern.Name, "pattern", "spikes", "steady, burst, spikes or ramp")
	flags.Var(into("rate", &s.pattern.Rate, parseRate), "rate", "such as 150/s: all along, between spikes, or at a ramp's end")
	flags.Var(into("duration", &s.pattern.For, aboveZero(units.Duration)), "for", "how long the traffic lasts")
	flags.Var(into("int", &s.pattern.Size, aboveZero(units.Int)), "size", "messages in a burst or spike")
	flags.Var(into("duration", &s.pattern.Every, aboveZero(units.Duration)), "every", "time between spikes")
	flags.Var(into("int", &s.pattern.Cost, aboveZero(units.Int)), "cost", "cost of each message (default 1)")
	flags.Var(into("zone", &s.zone, calendar.ParseZone), "timezone", "for fixed windows of a day or more, and for --hours (default UTC)")
	flags.Var(into("hours", &s.hours, calendar.ParseHours), "hours", "when sends may start, such as 'Mon-Fri 09:00-20:00'")
	flags.Var(into("duration", &s.ttl, units.Duration), "ttl", "how long a message may wait before it overflows")
	return cmd
}

func aboveZero[T ~int64](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		v, err := parse(text)
		if err == nil && v <= 0 {
			err = errors.New("is not above 0")
		}
		return v, err
	}
}

// parseRate returns messages a second.
func parseRate(text string) (float64, error) {
	l, err := throttle.Parse(text)
	if err != nil || len(l) != 1 || l[0] != (throttle.Limit{Count: l[0].Count, Period: l[0].Period, Messages: l[0].Messages}) {
		return 0, errors.New("is not a rate such as 150/s or 2000/min, above 0 and with no comma")
	}
	return float64(l[0].Count) / l[0].Period.Seconds(), nil
}

func (s *simulation) run(c *call) error {
	limits, names, err := s.limits(c)
	if err != nil {
		return err
	}
	traffic, err := s.traffic(c, limits)
	if err != nil {
		return err
	}
	for _, note := range traffic.Notes {
		c.note("note: %s", note)
	}
	terms := whatif.Terms{TTL: s.ttl}
	if terms.Hours, err = calendar.NewSchedule(cmp.Or(s.hours, calendar.Always), s.zone); err != nil {
		return err
	}
	report, err := whatif.Run(c.ctx, traffic, limits, terms)
	if err != nil {
		return err
	}
	return show(c.output, report, func(o *output, r whatif.Report) { printSimulation(o, r, names) })
}

// limits returns the limits to show, each with a name that fits a column.
func (s *simulation) limits(c *call) (limits []throttle.Limits, names []string, err error) {
	for i, text := range c.args {
		l, err := throttle.Parse(text)
		if err != nil {
			return nil, nil, fmt.Errorf("%w%s", err, when(len(c.args) > 1, "\nEach argument is one limit: quote one that holds spaces"))
		}
		limits, names = append(limits, l.In(string(s.zone))), append(names, when(len(c.args) > 1, string(rune('A'+i))))
	}
	if !s.compare {
		return limits, names, nil
	}
	if len(limits) > 1 {
		return nil, nil, errors.New("--compare takes one limit; several are compared without it")
	}
	limits, notes, err := whatif.Algorithms(limits[0])
	for _, note := range notes {
		c.note("note: %s", note)
	}
	names = nil
	short := strings.NewReplacer("sliding-log", "log", "-bucket", "", "-window", "")
	for i, l := range limits {
		limits[i] = l.In(string(s.zone))
		names = append(names, short.Replace(l[0].Algorithm.String()))
	}
	return limits, names, err
}

func (s *simulation) traffic(c *call, limits []throttle.Limits) (whatif.Traffic, error) {
	if s.arrivals == "" {
		traffic, err := s.pattern.Traffic(limits)
		if err != nil || s.zone == "" && s.hours == "" {
			return traffic, err
		}
		// A Monday that starts a month.
		zone, err := time.LoadLocation(string(s.zone))
		traffic.Start = time.Date(2029, 1, 1, 0, 0, 0, 0, cmp.Or(zone, time.UTC))
		traffic.Description += ", from Monday 00:00"
		return traffic, err
	}
	for _, flag := range []string{"pattern", "rate", "for", "size", "every", "cost"} {
		if c.cmd.Flags().Changed(flag) {
			return whatif.Traffic{}, fmt.Errorf("--%s is for a pattern, and --arrivals replaces that", flag)
		}
	}
	file, err := c.open(s.arrivals)
	if err != nil {
		return whatif.Traffic{}, err
	}
	defer file.Close()
	traffic, err := whatif.ReadArrivals(file)
	if err != nil {
		return traffic, fmt.Errorf("%s: %w", s.arrivals, err)
	}
	return traffic, nil
}

func printSimulation(o *output, r whatif.Report, names []string) {
	legend := []string{"Traffic", r.Traffic, "Messages", number(r.Messages)}
	for i, result := range r.Results {
		legend = append(legend, cmp.Or(names[i], "Limit"), result.Limit)
	}
	o.fields(legend...)
	for _, line := range r.Charts(names) {
		o.line("%s", line)
	}
	o.line("")
	o.columns(summary(r.Results, names))
}

// summary has a column for each result.
func summary(results []whatif.Result, names []string) (rows [][]string) {
	if len(results) > 1 {
		rows = append(rows, append([]string{" "}, names...))
	}
	add := func(label string, cell func(whatif.Result) string) {
		row := []string{label}
		for _, r := range results {
			row = append(row, cell(r))
		}
		rows = append(rows, row)
	}
	add("Delivered", func(r whatif.Result) string { return number(r.Delivered) })
	add("Can never pass", func(r whatif.Result) string { return number(r.NeverPass) })
	if slices.ContainsFunc(results, func(r whatif.Result) bool { return r.Expired > 0 }) {
		add("Past the TTL", func(r whatif.Result) string { return number(r.Expired) })
	}
	add("Peak backlog", func(r whatif.Result) string { return number(r.PeakBacklog) })
	add("Median wait", func(r whatif.Result) string { return whatif.Span(r.MedianWait) })
	add("p99 wait", func(r whatif.Result) string { return whatif.Span(r.P99Wait) })
	add("Worst wait", func(r whatif.Result) string { return whatif.Span(r.WorstWait) })
	add("Time to drain", func(r whatif.Result) string { return whatif.Span(r.Drain) })
	for i, peak := range results[0].Peaks {
		add("Most in any "+whatif.Span(peak.Seconds), func(r whatif.Result) string { return number(r.Peaks[i].Messages) })
		if slices.ContainsFunc(results, func(r whatif.Result) bool { return r.Peaks[i].Cost != int64(r.Peaks[i].Messages) }) {
			add("  in cost", func(r whatif.Result) string { return number(r.Peaks[i].Cost) })
		}
	}
	return rows
}
