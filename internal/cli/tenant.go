package cli

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

func tenantCommand() *cobra.Command {
	return group("tenant", "See whose messages wait and why, and act on them",
		tenantListCommand(), tenantShowCommand(), awaitable(tenantPauseCommand()), awaitable(tenantResumeCommand()),
		tenantPeekCommand(), tenantSkipCommand(), tenantPurgeCommand(), tenantResetCommand(), tenantForgetCommand(), tenantUsageCommand())
}

func tenantListCommand() *cobra.Command {
	var q admin.TenantQuery
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the tenants that have had messages, largest backlog first",
		Example: "  weir tenant list --waiting\n  weir tenant list --failing=1h\n  weir tenant list --search acme --sort name --json",
		Args:    arguments(0, 0),
		RunE: operate(func(c *call) error {
			page, err := c.op.ListTenants(c.ctx, q)
			if err != nil {
				return err
			}
			defer c.noteMore(len(page.Tenants), q.Offset, page.Total)
			if q.Failing {
				return show(c.output, page.Tenants, printFailing)
			}
			return show(c.output, page.Tenants, printTenants)
		}),
	}
	cmd.Flags().StringVar(&q.Search, "search", "", "only names that contain this text")
	cmd.Flags().BoolVar(&q.Waiting, "waiting", false, "only tenants with a backlog")
	cmd.Flags().StringVar((*string)(&q.WaitingOn), "waiting-on", "", fmt.Sprint("only tenants that wait on one of ", admin.Waits))
	cmd.Flags().VarPF(parsedFlag{"duration", func(text string) error {
		d, err := units.Duration(text)
		q.Failing, q.FailingSeconds = true, d.Seconds()
		return err
	}}, "failing", "", "only tenants whose messages the sink refuses; --failing=1h, only those for at least that long").NoOptDefVal = "0"
	cmd.Flags().StringVar((*string)(&q.Sort), "sort", string(store.ByBacklog), fmt.Sprint("one of ", admin.TenantSorts))
	cmd.Flags().BoolVar(&q.Reverse, "reverse", false, "reverse the order")
	addPageFlags(cmd, &q.Page)
	return cmd
}

func printTenants(o *output, tenants []admin.Tenant) {
	table(o, "TENANT,LIMIT,RATE,BACKLOG,HELD,OLDEST,ETA,WAITING ON,DELIVERED,DEAD", tenants, func(t admin.Tenant) []string {
		return []string{
			t.Tenant, t.Limit, rate(t.Rate), number(t.Backlog), number(t.Held), oldest(t), eta(t),
			when(t.WaitingOn != store.WaitingOnNothing, string(t.WaitingOn)), number(t.Delivered), number(t.Dead),
		}
	}, "No tenants.")
}

func printFailing(o *output, tenants []admin.Tenant) {
	table(o, "TENANT,FAILING SINCE,STATUS,WAITING,WAITING ON,LAST ERROR", tenants, func(t admin.Tenant) []string {
		return []string{t.Tenant, moment(t.FailingSince), lastStatus(t), number(t.Backlog + t.Held), string(t.WaitingOn), clip(t.LastError, 60)}
	}, "No tenants are failing.")
}

func lastStatus(t admin.Tenant) string { return when(t.LastStatus != 0, fmt.Sprint(t.LastStatus)) }

func rate(perSecond float64) string { return humanize.CommafWithDigits(perSecond, 2) + "/s" }

func oldest(t admin.Tenant) string { return when(t.Backlog+t.Held > 0, span(t.OldestSeconds)) }

func percentiles(w *admin.Wait) string {
	if w == nil {
		return ""
	}
	return fmt.Sprintf("median %s, p90 %s, p99 %s, over the last %s",
		brief(w.P50Seconds), brief(w.P90Seconds), brief(w.P99Seconds), count(int64(w.Messages), "message"))
}

// brief is span, with milliseconds for less than a second.
func brief(seconds float64) string {
	if seconds < 1 {
		return fmt.Sprintf("%.0fms", 1000*seconds)
	}
	return span(seconds)
}

func eta(t admin.Tenant) string {
	switch {
	case t.Backlog+t.Held == 0:
		return ""
	case t.ETASeconds == nil:
		return "unknown"
	case t.ETABound == admin.AtLeast:
		return "at least " + span(*t.ETASeconds)
	}
	return span(*t.ETASeconds)
}

func tenantShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show TENANT",
		Short:   "Show a tenant's backlog, what it waits on, its ETA and its counters",
		Example: "  weir tenant show acme\n  weir tenant show acme --json | jq .eta_seconds",
		Args:    oneTenant,
		RunE: operate(func(c *call) error {
			t, err := c.op.Tenant(c.ctx, admin.TenantName{Tenant: c.args[0]})
			if err != nil {
				return err
			}
			defer c.warnIfCrowded(t)
			return show(c.output, t, printTenant)
		}),
	}
}

func printTenant(o *output, t admin.Tenant) {
	o.fields(append([]string{
		"Tenant", t.Tenant,
		"Limit", t.Limit + when(t.Throttle < 1, fmt.Sprintf(", adapted to %.0f%%", 100*t.Throttle)),
		"Remaining", remaining(t.Limits),
		"Plan", t.Plan,
		"Rate", rate(t.Rate),
		"Backlog", number(t.Backlog),
		"Held", number(t.Held),
		"Oldest", oldest(t),
		"Waited", percentiles(t.Wait),
		"Waiting on", string(t.WaitingOn),
		"Paused by", holds(t.PausedBy),
		"Failing since", moment(t.FailingSince),
		"Last status", lastStatus(t),
		"Blocked by", when(t.Blocker != "", "message "+t.Blocker+"; `weir tenant skip` makes it a dead letter"),
		"ETA", eta(t),
		"Shard", number(t.Shard),
		"Last error", when(t.LastError != "", moment(t.LastErrorAt)+" "+t.LastError),
	}, counterFields(t.Counters)...)...)
	printClasses(o, t)
}

func counterFields(c store.Counters) []string {
	return []string{
		"Received", number(c.Received),
		"Delivered", number(c.Delivered),
		"Deferred", number(c.Deferred),
		"Dead", number(c.Dead),
		"Retried", when(c.Retried > 0, number(c.Retried)),
		"Dropped", when(c.Dropped > 0, number(c.Dropped)),
		"Lost", when(c.Lost > 0, number(c.Lost)),
		"Shadowed", when(c.Shadowed > 0, number(c.Shadowed)),
	}
}

func addTimeoutFlag(cmd *cobra.Command, timeout *time.Duration) {
	cmd.Flags().Var(into("duration", timeout, units.Duration), "timeout",
		fmt.Sprintf("how long to wait for the tenant's worker (default %s)", admin.DefaultOrderTimeout))
}

func tenantPeekCommand() *cobra.Command {
	var n int
	var class string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "peek TENANT",
		Short:   "Show a tenant's first waiting messages",
		Long:    "Show a tenant's first waiting messages, which stay where they are. It needs a running worker.",
		Example: "  weir tenant peek acme\n  weir tenant peek acme -n 1 --json",
		Args:    oneTenant,
		RunE: operate(func(c *call) error {
			messages, err := c.op.Peek(c.ctx, admin.Peek{Tenant: c.args[0], Class: class, Count: n, TimeoutSeconds: timeout.Seconds()})
			if err != nil {
				return err
			}
			return show(c.output, messages, func(o *output, messages []admin.Message) {
				table(o, "RECEIVED,CLASS?,FROM,COST,SIZE,BODY", messages, func(m admin.Message) []string {
					return []string{moment(m.ReceivedAt), m.Class, m.Subject + m.Topic, number(m.Cost), size(int64(m.Size)), clip(data(m.Body), 80)}
				}, "No messages are waiting.")
			})
		}),
	}
	cmd.Flags().IntVarP(&n, "count", "n", admin.DefaultPeek, fmt.Sprint("how many, up to ", admin.MaxPeek))
	addClassFlag(cmd, &class, "only those of this class")
	addTimeoutFlag(cmd, &timeout)
	return cmd
}

func tenantSkipCommand() *cobra.Command {
	var class string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "skip TENANT",
		Short: "Make a dead letter of the message that blocks a tenant",
		Long: `Make a dead letter of a tenant's first message that the sink has refused, so that those
behind it go on. It can be replayed later. This needs a running worker.`,
		Example: "  weir tenant skip acme",
		Args:    oneTenant,
		RunE: operate(func(c *call) error {
			skipped, err := c.op.Skip(c.ctx, admin.Skip{Tenant: c.args[0], Class: class, TimeoutSeconds: timeout.Seconds()})
			if err != nil {
				return err
			}
			return show(c.output, skipped, func(o *output, n admin.Count) {
				if n.Count == 0 {
					o.line("Nothing was skipped: no refused message is waiting.")
				} else {
					o.line("Skipped %s, which `weir dlq list` now shows.", count(n.Count, "message"))
				}
			})
		}),
	}
	addClassFlag(cmd, &class, "only in this class; otherwise one is skipped in each that has one")
	addTimeoutFlag(cmd, &timeout)
	return cmd
}

func tenantPurgeCommand() *cobra.Command {
	var class string
	var dryRun bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "purge TENANT",
		Short: "Drop all of a tenant's waiting messages",
		Long: `Drop all of a tenant's waiting messages for good, and count them as dropped.
It needs a running worker.`,
		Example: "  weir tenant purge acme --dry-run\n  weir tenant purge acme --yes",
		Args:    oneTenant,
		RunE: operate(func(c *call) error {
			req := admin.Purge{Tenant: c.args[0], Class: class, DryRun: true, TimeoutSeconds: timeout.Seconds()}
			if dryRun || !c.confirmed() {
				waiting, err := c.op.Purge(c.ctx, req)
				if err != nil {
					return err
				}
				if dryRun {
					return showCount(c, waiting, "Would drop %s.", "message")
				}
				if err := c.confirm(fmt.Sprintf("drop all waiting messages of %stenant %q (now %s)", ofClass(class), req.Tenant, number(waiting.Count))); err != nil {
					return err
				}
			}
			req.DryRun = false
			dropped, err := c.op.Purge(c.ctx, req)
			if err != nil {
				return err
			}
			return showCount(c, dropped, "Dropped %s.", "message")
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count them")
	addClassFlag(cmd, &class, "only those of this class")
	addYesFlag(cmd)
	addTimeoutFlag(cmd, &timeout)
	return cmd
}

func showCount(c *call, n admin.Count, sentence, noun string) error {
	return show(c.output, n, func(o *output, n admin.Count) { o.line(sentence, count(n.Count, noun)) })
}
