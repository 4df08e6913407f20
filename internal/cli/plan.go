package cli

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
)

func planCommand() *cobra.Command {
	return group("plan", "Manage plans: policies that many tenants share",
		awaitable(planSetCommand()), planListCommand(), awaitable(planDeleteCommand()))
}

func planSetCommand() *cobra.Command {
	var fields setFlags
	var class string
	cmd := &cobra.Command{
		Use:     "set PLAN [LIMIT...]",
		Short:   "Create a plan, or change the fields that are given",
		Long:    "Create a plan, or change the fields that are given. Each tenant on the plan gets the whole limit.",
		Example: "  weir plan set gold 500/s --concurrency 64 --weight 3\n  weir limit set acme --plan gold",
		Args:    arguments(1, math.MaxInt),
		RunE: operate(func(c *call) error {
			return fields.set(c, admin.RuleName{Kind: policy.Plan, Name: c.args[0], Class: class}, c.args[1:])
		}),
	}
	fields.add(cmd)
	addClassFlag(cmd, &class, classRuleUsage)
	return cmd
}

func planListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the plans",
		Example: "  weir plan list --json",
		Args:    arguments(0, 0),
		RunE: operate(func(c *call) error {
			return listRules(c, admin.RuleQuery{Kind: policy.Plan}, "No plans. `weir plan set PLAN LIMIT` creates one.")
		}),
	}
}

func planDeleteCommand() *cobra.Command {
	var req admin.DeleteRule
	cmd := &cobra.Command{
		Use:     "delete PLAN",
		Short:   "Delete a plan that no rule names",
		Example: "  weir plan delete gold",
		Args:    arguments(1, 1),
		RunE: operate(func(c *call) error {
			req.Kind, req.Name = policy.Plan, c.args[0]
			return deleteRule(c, req)
		}),
	}
	addClassFlag(cmd, &req.Class, classRuleUsage)
	addDeleteFlags(cmd, &req)
	return cmd
}
