package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/wait"
)

const replayPoll = 250 * time.Millisecond

func dlqCommand() *cobra.Command {
	return group("dlq", "Inspect, replay and delete dead letters", dlqListCommand(), dlqShowCommand(), dlqReplayCommand(), dlqDeleteCommand())
}

// addDeadFilter fills f from the command's flags, and from its arguments as IDs.
func addDeadFilter(cmd *cobra.Command, f *admin.DeadFilter) {
	cmd.Flags().Var(into("name", &f.Tenant, parseText), "tenant", "only this tenant's")
	addClassFlag(cmd, &f.Class, "only those of this class")
	cmd.Flags().Var(into("text", &f.Reason, parseText), "reason", "only those whose reason contains this text")
	addSpanFlags(cmd, &f.Since, &f.Until)
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		f.IDs, err = parseIDs(args)
		return err
	}
}

func parseIDs(args []string) ([]int64, error) {
	ids := make([]int64, len(args))
	for i, arg := range args {
		var err error
		if ids[i], err = strconv.ParseInt(strings.TrimSpace(arg), 10, 64); err != nil || ids[i] < 1 {
			return nil, fmt.Errorf("%q is not a dead letter's ID; for a tenant's dead letters, use --tenant", arg)
		}
	}
	return ids, nil
}

func dlqListCommand() *cobra.Command {
	var q admin.DeadQuery
	cmd := &cobra.Command{
		Use:     "list [ID...]",
		Short:   "List dead letters, newest first",
		Example: "  weir dlq list --tenant acme --since 2h\n  weir dlq list --reason 422 --json",
		RunE: operate(func(c *call) error {
			page, err := c.op.ListDeadLetters(c.ctx, q)
			if err != nil {
				return err
			}
			defer c.noteMore(len(page.DeadLetters), q.Offset, page.Total)
			return show(c.output, page.DeadLetters, func(o *output, letters []admin.DeadLetter) {
				table(o, "ID,TIME,TENANT,CLASS?,ATTEMPTS,REASON", letters, func(d admin.DeadLetter) []string {
					return []string{fmt.Sprint(d.ID), moment(d.At), d.Tenant, d.Class, number(d.Attempts), when(d.Replaying, "(replaying) ") + clip(d.Reason, 100)}
				}, "No dead letters.")
			})
		}),
	}
	addDeadFilter(cmd, &q.DeadFilter)
	cmd.Flags().BoolVar(&q.Replaying, "replaying", false, "only those queued for replay")
	addPageFlags(cmd, &q.Page)
	return cmd
}

func dlqShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show ID",
		Short:   "Show a dead letter with its message",
		Example: "  weir dlq show 42\n  weir dlq show 42 --json | jq -r .message.body.text",
		Args:    arguments(1, 1),
		RunE: operate(func(c *call) error {
			ids, err := parseIDs(c.args)
			if err != nil {
				return err
			}
			letter, err := c.op.DeadLetter(c.ctx, admin.DeadID{ID: ids[0]})
			if err != nil {
				return err
			}
			return show(c.output, letter, printDeadLetter)
		}),
	}
}

func printDeadLetter(o *output, d admin.DeadLetter) {
	m := d.Message
	fields := []string{
		"ID", fmt.Sprint(d.ID), "Tenant", d.Tenant, "Class", d.Class, "Reason", d.Reason, "Attempts", number(d.Attempts),
		"Received", moment(m.ReceivedAt), "Dead", moment(d.At), "Replaying", when(d.Replaying, "yes"),
		"Subject", m.Subject, "Topic", m.Topic, "Key", data(m.Key),
	}
	for _, h := range m.Headers {
		fields = append(fields, "Header", h.Name+": "+data(h.Value))
	}
	o.fields(append(fields, "Size", size(int64(m.Size)), "Body", data(m.Body))...)
}

func data(d *admin.Data) string {
	switch {
	case d == nil:
		return ""
	case d.Text != nil:
		return *d.Text
	}
	return "(base64) " + d.Base64
}

func addDeadSelection(cmd *cobra.Command, sel *admin.DeadSelection) {
	addDeadFilter(cmd, &sel.DeadFilter)
	cmd.Flags().BoolVar(&sel.All, "all", false, "every dead letter of the pool")
}

func dlqReplayCommand() *cobra.Command {
	var sel admin.DeadSelection
	var wait bool
	cmd := &cobra.Command{
		Use:   "replay [ID...]",
		Short: "Send dead letters again, within their tenants' limits",
		Long: `Queue dead letters to join the tail of their tenants' lanes, oldest first. A worker takes
them from the list; one that fails again comes back with a new ID.`,
		Example: "  weir dlq replay 42 43\n  weir dlq replay --tenant acme --since 2h --wait\n  weir dlq replay --all",
		RunE: operate(func(c *call) error {
			queued, err := c.op.ReplayDeadLetters(c.ctx, sel)
			if err != nil {
				return err
			}
			if err := showCount(c, queued, "Queued %s for replay.", "dead letter"); err != nil || !wait {
				return err
			}
			return awaitReplay(c, sel.DeadFilter)
		}),
	}
	addDeadSelection(cmd, &sel)
	cmd.Flags().BoolVar(&wait, "wait", false, "show progress until a worker has taken them all")
	return cmd
}

func awaitReplay(c *call, filter admin.DeadFilter) error {
	pool, err := c.op.Overview(c.ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(pool.Workers, func(w admin.Worker) bool { return w.Live }) {
		c.note("No worker is running: the replay starts when one does.")
	}
	for shown := int64(0); ; {
		left, err := c.op.ListDeadLetters(c.ctx, admin.DeadQuery{DeadFilter: filter, Replaying: true, Page: admin.Page{Limit: 1}})
		switch {
		case err != nil:
			return fmt.Errorf("the replay goes on, but its progress is unknown: %w", err)
		case left.Total == 0:
			c.note("All are back in their lanes.")
			return nil
		case left.Total != shown:
			shown = left.Total
			c.note("%s left", number(shown))
		}
		if !wait.For(c.ctx, replayPoll) {
			return fmt.Errorf("stopped waiting with %s left; the replay goes on", number(shown))
		}
	}
}

func dlqDeleteCommand() *cobra.Command {
	var sel admin.DeadSelection
	cmd := &cobra.Command{
		Use:     "delete [ID...]",
		Short:   "Delete dead letters for good",
		Long:    "Delete dead letters for good. `weir dlq list` with the same filter shows which.",
		Example: "  weir dlq delete 42\n  weir dlq delete --tenant acme --until 7d\n  weir dlq delete --all",
		RunE: operate(func(c *call) error {
			deleted, err := c.op.DeleteDeadLetters(c.ctx, sel)
			if err != nil {
				return err
			}
			return showCount(c, deleted, "Deleted %s.", "dead letter")
		}),
	}
	addDeadSelection(cmd, &sel)
	return cmd
}
