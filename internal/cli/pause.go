package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
)

func tenantPauseCommand() *cobra.Command {
	var target admin.Target
	cmd := &cobra.Command{
		Use:   "pause TENANT|--all",
		Short: "Hold a tenant's messages, or everybody's",
		Long: `Stop sending for a tenant or the pool. Messages keep arriving, and wait in the backlog.
A name that holds * is a pattern, which pauses every tenant that matches, also those yet to come.`,
		Example: "  weir tenant pause acme\n  weir tenant pause '*:campaign' --for 2h\n  weir tenant pause acme --class campaign-42\n  weir tenant pause --all",
		RunE: operate(func(c *call) error {
			result, err := c.op.Pause(c.ctx, target)
			if err != nil {
				return err
			}
			if target.Pattern != "" {
				defer c.noteUnmatched(target.Pattern)
			} else {
				defer c.noteUnknown(target.Tenant)
			}
			return show(c.output, result, func(o *output, p admin.Pauses) {
				o.line("%s is paused%s%s.", targetName(target), when(!p.Changed, " already"), when(!p.Until.IsZero(), " until "+moment(p.Until)))
			})
		}),
	}
	addTarget(cmd, &target)
	cmd.Flags().Var(into("duration", &target.ForSeconds, parseLifetime), "for", "let the pause end by itself after this long, such as 2h")
	return cmd
}

func tenantResumeCommand() *cobra.Command {
	var target admin.Target
	cmd := &cobra.Command{
		Use:   "resume TENANT|--all",
		Short: "End a pause",
		Long: `End the pause of a tenant, a pattern or the pool. The others stay, also after --all.
A named tenant that waits on its endpoint, for a backoff or a Retry-After, is tried again at once.`,
		Example: "  weir tenant resume acme\n  weir tenant resume '*:campaign'\n  weir tenant resume --all",
		RunE: operate(func(c *call) error {
			result, err := c.op.Resume(c.ctx, target)
			if err != nil {
				return err
			}
			return show(c.output, result, func(o *output, p admin.Pauses) { printResumed(o, target, p) })
		}),
	}
	addTarget(cmd, &target)
	return cmd
}

// addTarget has the command's argument and flags fill in target.
func addTarget(cmd *cobra.Command, target *admin.Target) {
	cmd.Flags().BoolVar(&target.All, "all", false, "the pool, in place of a tenant")
	addClassFlag(cmd, &target.Class, "only this class, or those that match a pattern")
	exact := cmd.Flags().Bool("exact", false, "take a name that holds * as one tenant's, not as a pattern")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case target.All == (len(args) > 0):
			return usageError(cmd, errors.New("name either a tenant or --all"))
		case target.All:
			return nil
		case strings.Contains(args[0], "*") && !*exact:
			target.Pattern = args[0]
		default:
			target.Tenant = args[0]
		}
		return oneTenant(cmd, args)
	}
}

func targetName(t admin.Target) string {
	name := ofClass(t.Class) + whose(t.Tenant, t.Pattern)
	return strings.ToUpper(name[:1]) + name[1:]
}

// whose names the pool if both are empty.
func whose(tenant, pattern string) string {
	switch {
	case pattern != "":
		return fmt.Sprintf("pattern %q", pattern)
	case tenant != "":
		return fmt.Sprintf("tenant %q", tenant)
	}
	return "the pool"
}

func printResumed(o *output, target admin.Target, p admin.Pauses) {
	if p.Changed {
		o.line("%s is resumed.", targetName(target))
	} else {
		o.line("%s had no pause of its own.", targetName(target))
	}
	if p.PoolPaused {
		o.line("The pool is still paused: `weir tenant resume --all` ends that.")
	}
	for _, pattern := range p.PatternsPaused {
		o.line("Still paused by pattern: %q.", pattern)
	}
	for _, held := range p.ClassesPaused[:min(len(p.ClassesPaused), shownClasses)] {
		o.line("Still paused: %s%s.", ofClass(held.Class), whose(held.Name, when(held.Kind == policy.PausePattern, held.Name)))
	}
	if target.Tenant == "" && p.TenantsPaused > 0 {
		o.line("Still paused by name: %s.", count(p.TenantsPaused, "tenant"))
	}
}

func holds(all []admin.Hold) string {
	texts := make([]string, len(all))
	for i, hold := range all {
		switch {
		case hold.Kind == policy.PausePattern:
			texts[i] = fmt.Sprintf("pattern %q", hold.Name)
		case hold.Name == "":
			texts[i] = "the pool's pause"
		default:
			texts[i] = "its own pause"
		}
		texts[i] += when(!hold.Until.IsZero(), " until "+moment(hold.Until))
	}
	return strings.Join(texts, ", ")
}
