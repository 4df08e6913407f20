package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// shownClasses is how many classes `tenant show` lists for people.
const shownClasses = 30

const classRuleUsage = "the rule for this class, or for those that match a pattern such as 'campaign-*'"

func addClassFlag(cmd *cobra.Command, class *string, usage string) {
	cmd.Flags().Var(into("name", class, parseText), "class", usage)
}

// ofClass goes before the name of whose class it is.
func ofClass(class string) string { return when(class != "", fmt.Sprintf("class %q of ", class)) }

// printClasses lists first those with the most waiting.
func printClasses(o *output, t admin.Tenant) {
	if len(t.Classes) == 0 {
		return
	}
	classes := slices.SortedStableFunc(slices.Values(t.Classes), func(a, b admin.Class) int { return cmp.Compare(b.Waiting(), a.Waiting()) })
	o.line("")
	header := "CLASS,PRIORITY,LIMIT,RATE,BACKLOG,HELD,OLDEST,ETA,WAITING ON,DELIVERED,DEAD,FAILING SINCE?,REMAINING?"
	table(o, header, classes[:min(len(classes), shownClasses)], func(c admin.Class) []string {
		lane := admin.Tenant{Backlog: c.Backlog, Held: c.Held, OldestSeconds: c.OldestSeconds, ETASeconds: c.ETASeconds, ETABound: c.ETABound}
		return []string{
			c.Class, number(c.Priority), c.Limit, rate(c.Rate), number(c.Backlog), number(c.Held), oldest(lane), eta(lane),
			when(c.WaitingOn != store.WaitingOnNothing, string(c.WaitingOn)), number(c.Delivered), number(c.Dead), moment(c.FailingSince),
			remaining(c.Limits),
		}
	}, "")
	if more := len(classes) - shownClasses; more > 0 {
		o.line("… and %s more, which --json lists", number(more))
	}
}

func (c *call) warnIfCrowded(t admin.Tenant) {
	if t.Crowded {
		c.note("warning: this tenant has had too many active classes, so further ones share the lane *; check that WEIR_CLASS_FROM does not read an id")
	}
}
