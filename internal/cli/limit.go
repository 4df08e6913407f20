package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
)

func limitCommand() *cobra.Command {
	return group("limit", "Set and inspect limits",
		awaitable(limitSetCommand()), limitGetCommand(), limitListCommand(), awaitable(limitDeleteCommand()),
		awaitable(limitApplyCommand()), limitExportCommand(), limitHistoryCommand(), awaitable(limitUndoCommand()))
}

// ruleFlags say which rule a command is about.
type ruleFlags struct {
	byDefault, shared, exact bool
	class                    string
}

func (f *ruleFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.byDefault, "default", false, "the default, in place of a tenant")
	cmd.Flags().BoolVar(&f.shared, "shared", false, "the cap that all tenants share, in place of a tenant")
	cmd.Flags().BoolVar(&f.exact, "exact", false, "take a name that holds * as one tenant's, not as a pattern")
	addClassFlag(cmd, &f.class, classRuleUsage)
	cmd.MarkFlagsMutuallyExclusive("default", "shared", "exact")
}

// take returns the rule's name, and the arguments after it.
func (f *ruleFlags) take(c *call) (admin.RuleName, []string, error) {
	switch {
	case f.byDefault:
		return admin.RuleName{Kind: policy.Default, Class: f.class}, c.args, nil
	case f.shared:
		return admin.RuleName{Kind: policy.Cap, Class: f.class}, c.args, nil
	case len(c.args) == 0:
		return admin.RuleName{}, nil, usageError(c.cmd, errors.New("name a tenant, or give --default or --shared"))
	}
	name := admin.RuleName{Kind: policy.Tenant, Name: c.args[0], Class: f.class}
	if !f.exact && strings.Contains(name.Name, "*") && strings.Trim(name.Name, "*") != "" {
		name.Kind = policy.Pattern
	}
	return name, c.args[1:], message.CheckTenant(name.Name)
}

// only is take for a command with no other argument.
func (f *ruleFlags) only(c *call) (admin.RuleName, error) {
	name, rest, err := f.take(c)
	if err != nil {
		return name, err
	}
	return name, arguments(0, 0)(c.cmd, rest)
}

func limitSetCommand() *cobra.Command {
	var which ruleFlags
	var fields setFlags
	cmd := &cobra.Command{
		Use:   "set TENANT|--default|--shared [LIMIT...]",
		Short: "Set a limit or another field of a policy",
		Long: `Change the fields that are given and keep the rest. Running workers apply the change
to waiting messages too.

A limit is COUNT/PERIOD [ALGORITHM] [burst=N], several joined by +, or "unlimited".
The algorithms are token (the default), leaky, fixed, log and sliding.
A name that holds * beside other text is a pattern, in which * matches any text.`,
		Example: `  weir limit set --default 100/s
  weir limit set acme 20/s + 10000/day fixed --concurrency 4
  weir limit set acme 500/s --for 2h
  weir limit set '*:sms' 1/s leaky
  weir limit set acme --plan gold --unset limit
  weir limit set --default --class otp --priority 9
  weir limit set --shared 2000/s`,
		RunE: operate(func(c *call) error {
			name, limit, err := which.take(c)
			if err != nil {
				return err
			}
			return fields.set(c, name, limit)
		}),
	}
	which.add(cmd)
	fields.add(cmd)
	cmd.Flags().Var(optional("name", &fields.request.Plan, parseText), "plan", "take the fields that are not set here from this plan")
	return cmd
}

func limitGetCommand() *cobra.Command {
	var which ruleFlags
	cmd := &cobra.Command{
		Use:     "get TENANT|--default|--shared",
		Short:   "Show the policy that applies, and where its limit comes from",
		Example: "  weir limit get acme\n  weir limit get --default --json",
		RunE: operate(func(c *call) error {
			name, err := which.only(c)
			if err != nil {
				return err
			}
			p, err := c.op.Policy(c.ctx, admin.PolicyQuery{Tenant: name.Name, Class: name.Class})
			if err != nil {
				return err
			}
			if which.shared {
				return show(c.output, p, func(o *output, p admin.Policy) { o.fields("Shared cap", cmp.Or(capRules(p.Caps), "none")) })
			}
			return show(c.output, p, printPolicy)
		}),
	}
	which.add(cmd)
	return cmd
}

func printPolicy(o *output, p admin.Policy) {
	var from string
	if p.LimitFrom != nil {
		from = p.LimitFrom.String() + when(!p.LimitUntil.IsZero(), ", until "+moment(p.LimitUntil))
	}
	o.fields(
		"Tenant", p.Tenant,
		"Class", p.Class,
		"Limit", cmp.Or(p.Limit, when(p.Class != "", "none of its own"), "none yet: set one with `weir limit set --default LIMIT`"),
		"From", from,
		"Worst case", p.WorstCase,
		"Tenant's limit", p.TenantLimit,
		"Shared cap", capRules(p.Caps),
		"Priority", when(p.Class != "", number(p.Priority)),
		"Plan", p.Plan,
		"Concurrency", number(p.Concurrency),
		"Weight", number(p.Weight),
		"Paused", when(p.Paused, "yes"),
		"Time zone", string(p.Timezone),
		"Hours", when(p.Hours != calendar.Always, string(p.Hours)),
		"Max backlog", when(p.MaxBacklog > 0, number(p.MaxBacklog)),
		"Max age", when(p.MaxAgeSeconds > 0, age(p.MaxAgeSeconds)),
		"TTL", when(p.TTLSeconds > 0, age(p.TTLSeconds)),
		"Overflow", when(p.MaxBacklog > 0 || p.MaxAgeSeconds > 0 || p.TTLSeconds > 0, string(p.Overflow)),
		"Max attempts", when(p.MaxAttempts != 0, p.MaxAttempts.String()),
		"Max backoff", when(p.MaxBackoffSeconds > 0, age(p.MaxBackoffSeconds)),
		"Pause after", when(p.PauseAfterSeconds > 0, age(p.PauseAfterSeconds)),
		"Adaptive", when(p.Adaptive, "yes"),
		"Shadow", when(p.Shadow, "yes: the limit is counted and not enforced"),
		"URL", p.URL,
		"Signed with", when(p.Secrets > 0, count(p.Secrets, "secret")),
		"Headers", strings.Join(p.Headers, ", "),
		"Version", when(p.Version > 0, fmt.Sprint(p.Version)),
	)
}

func age(seconds int64) string { return units.FormatDuration(time.Duration(seconds) * time.Second) }

func limitListCommand() *cobra.Command {
	var q admin.RuleQuery
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the stored rules",
		Example: "  weir limit list\n  weir limit list --search acme --json",
		Args:    arguments(0, 0),
		RunE: operate(func(c *call) error {
			return listRules(c, q, "No rules. `weir limit set --default LIMIT` sets the first.")
		}),
	}
	cmd.Flags().StringVar(&q.Search, "search", "", "only names that contain this text")
	addClassFlag(cmd, &q.Class, "only the rules that name or match this class")
	return cmd
}

func listRules(c *call, q admin.RuleQuery, ifEmpty string) error {
	rules, err := c.op.ListRules(c.ctx, q)
	if err != nil {
		return err
	}
	if q.Search != "" || q.Class != "" {
		ifEmpty = "No rule matches."
	}
	return show(c.output, rules, func(o *output, rules []admin.Rule) {
		table(o, "KIND,NAME,CLASS?,LIMIT,EXPIRES,OTHER FIELDS", rules, func(r admin.Rule) []string {
			return []string{string(r.Kind), r.Name, r.Class, limitField(r.Settings), moment(r.ExpiresAt), otherFields(r.Settings)}
		}, ifEmpty)
	})
}

func limitDeleteCommand() *cobra.Command {
	var which ruleFlags
	var req admin.DeleteRule
	cmd := &cobra.Command{
		Use:   "delete TENANT|--default|--shared",
		Short: "Delete a rule, so that the rules below it apply",
		Long: `Delete a rule, and the temporary one above it. The default cannot be deleted if that
would leave no default limit.`,
		Example: "  weir limit delete acme\n  weir limit delete acme --temporary\n  weir limit delete --shared",
		RunE: operate(func(c *call) error {
			name, err := which.only(c)
			if err != nil {
				return err
			}
			req.RuleName = name
			return deleteRule(c, req)
		}),
	}
	which.add(cmd)
	addDeleteFlags(cmd, &req)
	return cmd
}

func addDeleteFlags(cmd *cobra.Command, req *admin.DeleteRule) {
	addConditionFlag(cmd, &req.Condition)
	cmd.Flags().BoolVar(&req.TemporaryOnly, "temporary", false, "delete only the rule that was set with --for")
}

func deleteRule(c *call, req admin.DeleteRule) error {
	changes, err := c.op.DeleteRule(c.ctx, req)
	if err != nil {
		return err
	}
	return show(c.output, changes, func(o *output, changes []admin.Change) {
		for _, change := range changes {
			o.line("Deleted %s, which was: %s", changedRule(change), allFields(change.Before))
		}
	})
}

func limitHistoryCommand() *cobra.Command {
	var q admin.HistoryQuery
	cmd := &cobra.Command{
		Use:     "history [NAME]",
		Short:   "List the latest changes of rules and pauses, newest first",
		Example: "  weir limit history\n  weir limit history acme --limit 5",
		Args:    arguments(0, 1),
		RunE: operate(func(c *call) error {
			q.Name = strings.Join(c.args, "")
			edits, err := c.op.RuleHistory(c.ctx, q)
			if err != nil {
				return err
			}
			return show(c.output, edits, func(o *output, edits []admin.Edit) {
				table(o, "ID,TIME,BY,RULE,BEFORE,AFTER", edits, func(e admin.Edit) []string {
					return []string{when(e.ID > 0, fmt.Sprint(e.ID)), moment(e.At), e.By, changedRule(e.Change), allFields(e.Before), allFields(e.After)}
				}, "No changes.")
			})
		}),
	}
	addClassFlag(cmd, &q.Class, "only the rules that name or match this class")
	addLimitFlag(cmd, &q.Limit)
	return cmd
}

func limitUndoCommand() *cobra.Command {
	var req admin.Undo
	cmd := &cobra.Command{
		Use:   "undo [ID]",
		Short: "Take back one edit, or one whole apply",
		Long: `Put rules back as they were before an edit of the last 7 days, with their secrets.
Without an ID from ` + "`weir limit history`" + `, that is the latest edit other than a pause.
An undo is an edit too, so a second one takes back the first.`,
		Example: "  weir limit undo --dry-run\n  weir limit undo 42",
		Args:    arguments(0, 1),
		RunE: operate(func(c *call) (err error) {
			if len(c.args) > 0 {
				if req.ID, err = units.Int(c.args[0]); err != nil || req.ID < 1 {
					return fmt.Errorf("%.40q is not an ID: `weir limit history` lists them", c.args[0])
				}
			}
			undone, err := c.op.Undo(c.ctx, req)
			if err != nil {
				return err
			}
			return show(c.output, undone, func(o *output, u admin.Undone) {
				o.line("Taking back edit %d, made by %s at %s:", u.ID, u.By, moment(u.At))
				printApplied(o, admin.Applied{DryRun: u.DryRun, Changes: u.Changes})
			})
		}),
	}
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "show the changes without making them")
	return cmd
}

func changedRule(c admin.Change) string {
	switch {
	case c.Kind == policy.Pause && c.Name == "":
		return "pause of " + ofClass(c.Class) + "the pool" + when(!c.ExpiresAt.IsZero(), " (until "+moment(c.ExpiresAt)+")")
	case !c.ExpiresAt.IsZero():
		return fmt.Sprintf("%s (until %s)", c.RuleName, moment(c.ExpiresAt))
	}
	return c.String() + when(c.Temporary, " (temporary)")
}
