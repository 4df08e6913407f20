package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
)

func tenantResetCommand() *cobra.Command {
	var req admin.Reset
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "reset TENANT",
		Short: "Give a tenant back what its limits have counted",
		Long: `Give a tenant and its classes back all that their limits have counted, as if they had sent nothing.
Shared caps, counters and usage stay as they are. This needs a running worker.`,
		Example: "  weir tenant reset acme\n  weir tenant reset acme --class campaign-7",
		Args:    oneTenant,
		RunE: operate(func(c *call) error {
			req.Tenant, req.TimeoutSeconds = c.args[0], timeout.Seconds()
			reset, err := c.op.Reset(c.ctx, req)
			if err != nil {
				return err
			}
			return show(c.output, reset, func(o *output, n admin.Count) {
				if n.Count == 0 {
					o.line("Nothing was reset: no limit had counted anything.")
				} else {
					o.line("Reset %s.", count(n.Count, "limit"))
				}
			})
		}),
	}
	addClassFlag(cmd, &req.Class, "only this class's own limits")
	addTimeoutFlag(cmd, &timeout)
	return cmd
}

func remaining(quotas []admin.Quota) string {
	texts := make([]string, len(quotas))
	for i, q := range quotas {
		texts[i] = fmt.Sprintf("%s of %s (resets %s)", number(q.Remaining), q.Limit, moment(q.ResetsAt))
	}
	return strings.Join(texts, ", ")
}

func capRules(caps []admin.CapRule) string {
	texts := make([]string, len(caps))
	for i, c := range caps {
		texts[i] = c.Limit + when(c.Concurrency > 0, ", "+number(c.Concurrency)+" in flight") + when(c.Adaptive, ", adaptive") +
			when(c.Class != "", fmt.Sprintf(" for class %q", c.Class))
	}
	return strings.Join(texts, "; ")
}

func printCaps(o *output, caps []admin.Cap) {
	if len(caps) == 0 {
		return
	}
	o.line("")
	table(o, "CAP,IN FLIGHT,REMAINING", caps, func(c admin.Cap) []string {
		return []string{
			cmp.Or(c.Class, "(the pool)") + when(c.Adaptive, ", adaptive"),
			number(c.InFlight) + when(c.Concurrency > 0, "/"+number(c.Concurrency)), remaining(c.Limits),
		}
	}, "")
}
