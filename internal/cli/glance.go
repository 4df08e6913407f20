package cli

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// rateSpan is the least that the pool's rates are averaged over, once there is that much to go by.
// Counters move once per commit, so a shorter span would make them jump.
const rateSpan = 5 * time.Second

// glance is one frame of `weir top` and of the demo.
type glance struct {
	Pool admin.Overview `json:"pool"`
	admin.TenantPage
	// earlier is what the rates are measured from. The first frame has none.
	earlier *admin.Overview
}

// watcher takes one glance after another.
type watcher struct {
	op   admin.Operator
	past []admin.Overview
}

func (w *watcher) glance(ctx context.Context, q admin.TenantQuery) (g glance, err error) {
	if g.Pool, err = w.op.Overview(ctx); err != nil {
		return g, err
	}
	if g.TenantPage, err = w.op.ListTenants(ctx, q); err != nil {
		return g, err
	}
	for len(w.past) > 1 && g.Pool.Now.Sub(w.past[1].Now) >= rateSpan {
		w.past = w.past[1:]
	}
	if len(w.past) > 0 && g.Pool.Now.After(w.past[0].Now) {
		g.earlier = &w.past[0]
	}
	w.past = append(w.past, g.Pool)
	return g, nil
}

// column is one more for the table of tenants.
type column struct {
	name string
	cell func(admin.Tenant) string
}

func (g glance) print(o *output, last column) {
	g.printPool(o)
	o.line("")
	table(o, "TENANT,LIMIT,RATE,BACKLOG,OLDEST,ETA,WAITING ON,DEAD,"+last.name, g.Tenants, func(t admin.Tenant) []string {
		return []string{
			clip(t.Tenant, 32), clip(t.Limit, 32), roughRate(t.Rate), number(t.Backlog), oldest(t), eta(t),
			when(t.WaitingOn != store.WaitingOnNothing, string(t.WaitingOn)), number(t.Dead), last.cell(t),
		}
	}, "No tenants.")
	if more := g.Total - int64(len(g.Tenants)); more > 0 {
		o.line("and %s more", number(more))
	}
}

func (g glance) printPool(o *output) {
	p, live := g.Pool, 0
	for _, w := range p.Workers {
		if w.Live {
			live++
		}
	}
	o.line("%s  %s, %s%s%s", p.Now.Local().Format(time.TimeOnly), count(live, "worker"), count(p.Tenants, "tenant"),
		g.rates(), when(p.Paused, ", PAUSED"))
	o.line("Backlog:  %s of %s; %s", count(p.Backlog, "message"), count(p.WaitingTenants, "tenant"), count(p.DeadLetters, "dead letter"))
	if p.Lag.MeasuredAt.IsZero() {
		o.line("Lag:      not measured yet")
	} else {
		o.line("Lag:      %s in the source, %s in inboxes, %s short of a slot",
			number(p.Lag.Source), count(p.Lag.InboxRecords, "record"), count(p.Lag.ReadyTenants, "tenant"))
	}
	printVerdict(o, p.Verdict)
}

func printVerdict(o *output, v admin.Verdict) {
	o.line("Verdict:  %s", v.Title)
	for _, f := range v.Findings {
		o.line("%-9s %s%s", when(f.Level == admin.Trouble, "PROBLEM:"), f.Text, when(len(f.Tenants) > 0, ": "+strings.Join(f.Tenants, ", ")))
	}
}

func (g glance) rates() string {
	if g.earlier == nil {
		return ""
	}
	now, then, seconds := g.Pool.Totals, g.earlier.Totals, g.Pool.Now.Sub(g.earlier.Now).Seconds()
	return fmt.Sprintf(", %s in, %s out",
		roughRate(float64(now.Received-then.Received)/seconds), roughRate(float64(now.Delivered-then.Delivered)/seconds))
}

// roughRate leaves out the digits that would only flicker.
func roughRate(perSecond float64) string {
	switch {
	case perSecond >= 10:
		return number(int64(math.Round(perSecond))) + "/s"
	case perSecond >= 1:
		return fmt.Sprintf("%.1f/s", perSecond)
	case perSecond > 0:
		return rate(perSecond)
	}
	return "0/s"
}
