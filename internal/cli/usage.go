package cli

import (
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/cli/sheet"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// maxUsageDays bounds --daily, which asks for each day.
const maxUsageDays = 3660

func tenantUsageCommand() *cobra.Command {
	var q admin.UsageQuery
	var daily, asCSV bool
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Add up each tenant's messages over a span, most delivered first",
		Long: `Add up each tenant's messages over the last 24 hours, unless a span is given. Recent usage is kept
by the minute, and older usage by the day in UTC. The result says which span it covers.
With --daily or --csv it has every tenant, by name.`,
		Example: "  weir tenant usage --since 1h\n  weir tenant usage --since 2026-01-01 --until 2026-02-01 --daily --csv > january.csv",
		Args:    arguments(0, 0),
		RunE: operate(func(c *call) (err error) {
			var usage []admin.Usage
			switch {
			case asCSV && c.json:
				return usageError(c.cmd, errors.New("give either --csv or --json"))
			case (asCSV || daily) && q.Page != admin.Page{}:
				return usageError(c.cmd, errors.New("--csv and --daily give every tenant, so they take no --limit or --offset"))
			case daily:
				usage, err = c.dailyUsage(q)
			case asCSV:
				usage, err = c.allUsage(q)
			default:
				if usage, err = c.op.Usage(c.ctx, q); len(usage) == cmp.Or(q.Limit, admin.DefaultLimit) {
					defer c.note("There may be more tenants. Use --limit and --offset.")
				}
			}
			switch {
			case err != nil:
				return err
			case asCSV:
				return writeUsage(c.stdout, usage)
			}
			return show(c.output, usage, func(o *output, usage []admin.Usage) { printUsage(o, usage, daily) })
		}),
	}
	addSpanFlags(cmd, &q.Since, &q.Until)
	addPageFlags(cmd, &q.Page)
	cmd.Flags().BoolVar(&daily, "daily", false, "one row for each day in UTC and tenant")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "write CSV that is safe to open in a spreadsheet")
	return cmd
}

// allUsage reads every page, over the span that the first has covered.
func (c *call) allUsage(q admin.UsageQuery) ([]admin.Usage, error) {
	all := []admin.Usage{}
	for q.ByName, q.Limit = true, admin.MaxLimit; ; q.Offset += q.Limit {
		page, err := c.op.Usage(c.ctx, q)
		if all = append(all, page...); err != nil || len(page) < q.Limit {
			// A tenant that has appeared meanwhile pushes another onto two pages.
			return slices.CompactFunc(all, func(a, b admin.Usage) bool { return a.Tenant == b.Tenant }), err
		}
		q.Since, q.Until = page[0].Since, page[0].Until
	}
}

func (c *call) dailyUsage(q admin.UsageQuery) ([]admin.Usage, error) {
	q.ByName, q.Limit = true, 1
	first, err := c.op.Usage(c.ctx, q)
	if err != nil || len(first) == 0 {
		return first, err
	}
	since, until := first[0].Since, first[0].Until
	if until.Sub(since) > maxUsageDays*store.Day {
		return nil, errors.New("--daily covers ten years at most: give a later --since")
	}
	all := []admin.Usage{}
	for q.Since = since; q.Since.Before(until); q.Since = q.Until {
		q.Until = slices.MinFunc([]time.Time{q.Since.Truncate(store.Day).Add(store.Day), until}, time.Time.Compare)
		day, err := c.allUsage(q)
		if err != nil {
			return nil, err
		}
		all = append(all, day...)
	}
	return all, nil
}

func printUsage(o *output, usage []admin.Usage, daily bool) {
	table(o, when(daily, "DAY,")+"TENANT,RECEIVED,DELIVERED,COST,DEFERRED,DEAD,DROPPED", usage, func(u admin.Usage) []string {
		row := []string{u.Tenant, number(u.Received), number(u.Delivered), number(u.Cost), number(u.Deferred), number(u.Dead), number(u.Dropped)}
		if daily {
			return slices.Insert(row, 0, u.Since.Format(time.DateOnly))
		}
		return row
	}, "No messages in that span, as far back as usage is kept.")
	if len(usage) > 0 && !usage[0].Since.IsZero() { // a worker of the first release does not say
		o.note("This covers %s until %s.", moment(usage[0].Since), moment(usage[len(usage)-1].Until))
	}
}

func writeUsage(w io.Writer, usage []admin.Usage) error {
	if slices.ContainsFunc(usage, func(u admin.Usage) bool { return utf8.RuneCountInString(u.Tenant) != len(u.Tenant) }) {
		if _, err := io.WriteString(w, sheet.Mark); err != nil {
			return err
		}
	}
	out := csv.NewWriter(w)
	// A failed write is kept for Error.
	_ = out.Write(strings.Fields("since until tenant received delivered deferred dead dropped lost retried repeats shadowed cost"))
	for _, u := range usage {
		row := []string{moment(u.Since), moment(u.Until), sheet.Protect(u.Tenant)}
		for _, n := range u.Fields() {
			row = append(row, strconv.FormatInt(*n, 10))
		}
		_ = out.Write(row)
	}
	out.Flush()
	return out.Error()
}
