package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/operate/admin"
)

// awaitable gives a command that changes rules the flag --wait.
func awaitable(cmd *cobra.Command) *cobra.Command {
	wait, edit := cmd.Flags().Bool("wait", false, "return only once every live worker has the change"), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := edit(cmd, args); err != nil || !*wait {
			return err
		}
		return operate(func(c *call) error {
			inForce, err := c.op.AwaitRules(c.ctx, admin.Await{TimeoutSeconds: admin.MaxOrderTimeout.Seconds()})
			if err != nil {
				return fmt.Errorf("the change is stored, but may not be in force yet: %w", err)
			}
			c.note("In force on %s.", count(inForce.Workers, "live worker"))
			return nil
		})(cmd, args)
	}
	return cmd
}

func addConditionFlag(cmd *cobra.Command, c *admin.Condition) {
	cmd.Flags().Var(optional("int", &c.IfVersion, units.Int), "if-version",
		"refuse if a rule that this changes has been edited since that version, which limit get shows")
}
