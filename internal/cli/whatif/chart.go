package whatif

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// labelWidth leaves maxSteps columns, and the axis, within 80.
const labelWidth = 14

var blocks = []rune(" ▁▂▃▄▅▆▇█")

// Charts draws the report in lines of up to 80 columns. names has one short name for each result.
// The results share each chart's scale, and all charts share the time axis.
func (r Report) Charts(names []string) []string {
	height := max(2, 6/len(r.Results))
	each := func(of func(Result) []float64) (all [][]float64) {
		for _, result := range r.Results {
			all = append(all, of(result))
		}
		return all
	}
	// Rates are per the longest of the limits' periods that the chart spans.
	step, period := Span(r.StepSeconds), 1.0
	for _, peak := range r.Results[0].Peaks {
		if peak.Seconds <= r.StepSeconds*float64(len(r.ArrivalRate)) {
			period = peak.Seconds
		}
	}
	rate := func(perSecond float64) string { return perPeriod(perSecond, period) }
	return slices.Concat(
		r.chart("Arrivals, averaged over "+step, rate, 3, []string{""}, [][]float64{r.ArrivalRate}),
		r.chart("Delivery rate, averaged over "+step, rate, height, names, each(func(r Result) []float64 { return r.DeliveryRate })),
		r.chart("Backlog", short, height, names, each(func(r Result) []float64 { return r.Backlog })),
		r.chart("Wait of the messages being sent", Span, height, names, each(func(r Result) []float64 { return r.Wait })),
	)
}

func (r Report) chart(title string, format func(float64) string, height int, names []string, series [][]float64) []string {
	top := slices.Max(slices.Concat(series...))
	if top == 0 {
		return []string{"", title + ": none"}
	}
	steps := len(r.ArrivalRate)
	width := maxSteps / steps
	lines := []string{"", title}
	for i, values := range series {
		for row := height - 1; row >= 0; row-- {
			label, edge := "", "│"
			switch row {
			case height - 1:
				label, edge = fmt.Sprintf("%*s", labelWidth, format(top)), "┤"
			case 0:
				label = names[i]
			}
			lines = append(lines, fmt.Sprintf("%-*s%s%s", labelWidth, label, edge, bars(values, top, height, row, width)))
		}
	}
	return append(lines, timeAxis(steps, width, r.StepSeconds)...)
}

// bars draws one row, counted from the bottom. Anything above zero shows, and the top eighth
// stays free, which parts a series from the one above.
func bars(values []float64, top float64, height, row, width int) string {
	var b strings.Builder
	for _, v := range values {
		eighths := int(math.Round(v / top * float64(8*height-1)))
		if v > 0 {
			eighths = max(eighths, 1)
		}
		b.WriteString(strings.Repeat(string(blocks[min(max(eighths-8*row, 0), 8)]), width))
	}
	return strings.TrimRight(b.String(), " ")
}

func timeAxis(steps, width int, stepSeconds float64) []string {
	every := (10 + width - 1) / width
	rule := []rune(strings.Repeat("─", steps*width))
	var labels string
	for step := 0; step < steps; step += every {
		if label := Span(float64(step) * stepSeconds); step*width+len(label) <= maxSteps+1 {
			rule[step*width] = '┬'
			labels = fmt.Sprintf("%-*s%s", step*width, labels, label)
		}
	}
	margin := strings.Repeat(" ", labelWidth)
	return []string{margin + "└" + string(rule), margin + " " + labels}
}

// Span writes seconds to three digits, in the unit that suits them.
func Span(seconds float64) string {
	switch {
	case seconds == 0:
		return "0s"
	case seconds < 0.001:
		return "<1ms"
	case seconds < 1:
		return short(seconds*1000) + "ms"
	case seconds < 120 && seconds != 60:
		return short(seconds) + "s"
	case seconds < 7200 && seconds != 3600:
		return short(seconds/60) + "m"
	case seconds < 2*86400 && seconds != 86400:
		return short(seconds/3600) + "h"
	}
	return short(seconds/86400) + "d"
}

// perPeriod writes a number a second in the unit of a limit's period, or in a longer one if it is tiny.
func perPeriod(perSecond, periodSeconds float64) string {
	for _, unit := range []struct {
		name          string
		seconds, next float64
	}{{"s", 1, 60}, {"min", 60, 3600}, {"h", 3600, 86400}} {
		if periodSeconds < unit.next && perSecond*unit.seconds >= 0.5 {
			return short(perSecond*unit.seconds) + "/" + unit.name
		}
	}
	return short(perSecond*86400) + "/day"
}

// short keeps three digits, or all of those before the point.
func short(v float64) string {
	switch {
	case v >= 1e9:
		return strconv.FormatFloat(v, 'g', 3, 64)
	case v >= 100:
		return humanize.Comma(int64(math.Round(v)))
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
