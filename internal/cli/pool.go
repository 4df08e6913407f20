package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
)

func poolCommand() *cobra.Command {
	showCommand := &cobra.Command{
		Use:   "show",
		Short: "Show the pool: its definition, lag, backlog and workers",
		Long: `Show the pool. Lag is work that could go on and has not; backlog is work held on purpose.
Lag that grows is trouble, and a backlog is not.`,
		Example: "  weir pool\n  weir pool show --json",
		Args:    cobra.NoArgs,
		RunE: operate(func(c *call) error {
			overview, err := c.op.Overview(c.ctx)
			if err != nil {
				return err
			}
			return show(c.output, overview, printOverview)
		}),
	}
	cmd := group("pool", "Show the pool, or change a stopped one", showCommand, poolEncryptCommand(), poolSetCommand(), poolRewindCommand(), poolDeleteCommand())
	cmd.RunE = showCommand.RunE
	return cmd
}

func printOverview(o *output, p admin.Overview) {
	fields := []string{"Source", "none yet: the first worker defines the pool"}
	if d := p.Definition; d != nil {
		fields = []string{"Source", d.Source, "Tenant from", d.TenantFrom, "Delay log", d.Delay, "Shards", number(d.Shards)}
	}
	fields = append(fields,
		"Format", number(p.Format),
		"Default limit", cmp.Or(p.DefaultLimit, "none yet"),
		"Shared cap", p.SharedCap,
		"Paused", when(p.Paused, "yes"),
		"Lag", lag(p.Lag),
		"Backlog", fmt.Sprintf("%s of %s, and %s held (%s in all)",
			count(p.Backlog, "message"), count(p.WaitingTenants, "tenant"), number(p.Held), size(p.Bytes)),
		"Tenants", number(p.Tenants),
		"Dead letters", number(p.DeadLetters),
	)
	o.fields(append(fields, counterFields(p.Totals)...)...)
	printCaps(o, p.Caps)
	if len(p.Workers) > 0 {
		o.line("")
		table(o, "WORKER,VERSION,FORMAT,STATE,SEEN,SLOTS,BUFFER,SHARDS", p.Workers, workerRow, "")
	}
	o.line("")
	printVerdict(o, p.Verdict)
}

func lag(l admin.Lag) string {
	if l.MeasuredAt.IsZero() {
		return "not measured"
	}
	return fmt.Sprintf("%s in the source, %s in inboxes%s, %s waiting for a slot", count(l.Source, "message"), count(l.InboxRecords, "record"),
		when(l.InboxRecords > 0, " (oldest "+span(l.InboxOldestSeconds)+")"), count(l.ReadyTenants, "tenant"))
}

func workerRow(w admin.Worker) []string {
	state := cmp.Or(when(!w.Live, "silent"), when(w.Leaving, "leaving"), "live") + when(w.Lead, ", lead")
	return []string{
		w.Name, w.Version, number(w.Format), state, span(w.SeenSeconds) + " ago", fmt.Sprintf("%d/%d", w.SlotsUsed, w.Slots),
		size(w.BufferUsed) + "/" + size(w.Buffer), strings.Trim(fmt.Sprint(w.Shards), "[]"),
	}
}
