package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
)

func tenantForgetCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "forget TENANT",
		Short: "Delete all that the pool has of a tenant",
		Long: `Delete a tenant's waiting messages, dead letters, rules, history, counters and usage for good.
Stop publishing for it first: a later message starts a new tenant of that name.
It needs a running worker. After a failure, run it again.`,
		Example: "  weir tenant forget acme --dry-run\n  weir tenant forget acme --yes",
		Args:    oneTenant,
		RunE: operate(func(c *call) error {
			req := admin.Forget{Tenant: c.args[0], DryRun: true}
			had, err := c.op.Forget(c.ctx, req)
			if err != nil {
				return err
			}
			verb := "Would forget"
			if !dryRun {
				if err := c.confirm(fmt.Sprintf("forget tenant %q for good (%s)", req.Tenant, belongings(had))); err != nil {
					return err
				}
				verb, req.DryRun = "Forgot", false
				if had, err = c.op.Forget(c.ctx, req); err != nil {
					return err
				}
			}
			return show(c.output, had, func(o *output, had admin.Forgotten) {
				if had.Found {
					o.line("%s tenant %q: %s, and its history and counters.", verb, req.Tenant, belongings(had))
				} else {
					o.line("The pool has nothing of tenant %q.", req.Tenant)
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count what it has")
	addYesFlag(cmd)
	return cmd
}

func belongings(had admin.Forgotten) string {
	return count(had.Rules, "rule") + ", " + count(had.Messages, "waiting message") + ", " + count(had.DeadLetters, "dead letter")
}
