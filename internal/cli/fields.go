package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/cli/rulefile"
	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// setFlags are the fields of a rule, as `limit set` and `plan set` take them.
type setFlags struct {
	request                               admin.SetRule
	secretFile, addSecretFile, headerFile string
}

func (f *setFlags) add(cmd *cobra.Command) {
	flags, r := cmd.Flags(), &f.request
	flags.Var(optional("int", &r.Concurrency, rulefile.ParseInt), "concurrency", "requests in flight per tenant")
	flags.Var(optional("int", &r.Weight, rulefile.ParseInt), "weight", "share of send slots and of the shared cap, against other tenants' (1 unless set)")
	flags.Var(optional("int", &r.Priority, rulefile.ParseInt), "priority", "of a --class, from 0 (unless set) to 9; a tenant's highest goes first")
	flags.Var(into("duration", &r.ForSeconds, parseLifetime), "for", "let the change expire after this long, such as 2h")
	flags.Var(optional("int", &r.MaxBacklog, units.Int), "max-backlog", "messages that may wait; 0 keeps everything")
	flags.Var(optional("duration", &r.MaxAgeSeconds, rulefile.ParseSeconds), "max-age", "how long a message may wait; 0 keeps everything")
	flags.Var(optional("duration", &r.TTLSeconds, rulefile.ParseSeconds), "ttl", "how long after it was published a message may be sent; 0 keeps everything")
	flags.Var(optional("string", &r.Overflow, rulefile.ParseOverflow), "overflow", "what becomes of a message past its backlog, age or ttl: dead-letter (unless set) or drop")
	flags.Var(optional("int", &r.MaxAttempts, rulefile.ParseAttempts), "max-attempts", "attempts before a message becomes a dead letter, or unlimited")
	flags.Var(optional("duration", &r.MaxBackoffSeconds, rulefile.ParseSeconds), "max-backoff", "the longest wait between attempts or probes")
	flags.Var(optional("duration", &r.PauseAfterSeconds, rulefile.ParseSeconds), "pause-after", "pause a tenant whose endpoint has failed for this long; 0 never does")
	flags.Var(optional("zone", &r.Timezone, calendar.ParseZone), "timezone", "such as America/New_York, for fixed windows of a day or more and for --hours; UTC unless set")
	flags.Var(optional("hours", &r.Hours, calendar.ParseHours), "hours", "when sends may start, such as 'Mon-Fri 09:00-20:00', or always")
	flags.VarPF(optional("bool", &r.Adaptive, units.Bool), "adaptive", "", "slow down when the sink struggles; --adaptive=false ends it").NoOptDefVal = "true"
	flags.VarPF(optional("bool", &r.Shadow, units.Bool), "shadow", "", "deliver at once and count what would have waited; --shadow=false ends it").NoOptDefVal = "true"
	// The service checks the URL: an error here would repeat it, with any password.
	flags.Var(optional("url", &r.URL, parseText), "url", "deliver to this URL in place of the HTTP sink's")
	flags.Var(into("file", &f.secretFile, parseText), "secret-file", "sign requests with the whsec_ secrets in this file, one a line; - is standard input")
	flags.Var(into("file", &f.addSecretFile, parseText), "add-secret-file", "sign with the secrets in this file as well as the rule's own")
	flags.Var(into("file", &f.headerFile, parseText), "header-file", "send the request headers in this file, one NAME: VALUE a line; - is standard input")
	addConditionFlag(cmd, &r.Condition)
	flags.StringSliceVar(&r.Unset, "unset", nil, "leave these `fields` to the rules below again, such as limit,url,secrets")
}

func parseLifetime(text string) (int64, error) {
	seconds, err := rulefile.ParseSeconds(text)
	if err == nil && seconds == 0 {
		err = errors.New("is zero: leave the flag out for a lasting rule")
	}
	return seconds, err
}

// set changes the named rule. The words of its limit, if any, need no quotes.
func (f *setFlags) set(c *call, name admin.RuleName, limit []string) (err error) {
	req := f.request
	req.RuleName = name
	if len(limit) > 0 {
		limits, err := throttle.Parse(strings.Join(limit, " "))
		if err != nil {
			return err
		}
		req.Limit = &limits
	}
	if err := f.readFiles(c, &req); err != nil {
		return err
	}
	result, err := c.op.SetRule(c.ctx, req)
	if err != nil {
		return err
	}
	defer c.noteRuleName(name)
	return show(c.output, result, printRuleSet)
}

func printRuleSet(o *output, set admin.RuleSet) {
	verb, r := "Set", set.Rule
	if !set.Changed {
		verb = "Nothing changed for"
	}
	o.line("%s %s%s: %s", verb, r.RuleName, when(!r.ExpiresAt.IsZero(), " until "+moment(r.ExpiresAt)), allFields(&r.Settings))
	if set.WorstCase != "" {
		o.line("Worst case: %s", set.WorstCase)
	}
	for _, note := range set.Notes {
		o.line("Note: %s", note)
	}
}

// allFields is empty where there is no rule.
func allFields(s *policy.Settings) string {
	if s == nil {
		return ""
	}
	limit, other := limitField(*s), otherFields(*s)
	return cmp.Or(limit+when(limit != "" && other != "", ", ")+other, "(no fields)")
}

func limitField(s policy.Settings) string {
	if s.Limit == nil {
		return ""
	}
	return s.Limit.String()
}

func otherFields(s policy.Settings) string {
	var parts []string
	parts = appendField(parts, "plan", s.Plan)
	parts = appendField(parts, "concurrency", s.Concurrency)
	parts = appendField(parts, "weight", s.Weight)
	parts = appendField(parts, "priority", s.Priority)
	parts = appendField(parts, "max-backlog", s.MaxBacklog)
	parts = appendSeconds(parts, "max-age", s.MaxAgeSeconds)
	parts = appendSeconds(parts, "ttl", s.TTLSeconds)
	parts = appendField(parts, "overflow", s.Overflow)
	parts = appendField(parts, "max-attempts", s.MaxAttempts)
	parts = appendSeconds(parts, "max-backoff", s.MaxBackoffSeconds)
	parts = appendSeconds(parts, "pause-after", s.PauseAfterSeconds)
	parts = appendField(parts, "timezone", s.Timezone)
	if s.Hours != nil {
		parts = append(parts, "hours='"+string(*s.Hours)+"'")
	}
	parts = appendField(parts, "adaptive", s.Adaptive)
	parts = appendField(parts, "shadow", s.Shadow)
	parts = appendField(parts, "url", s.URL)
	if len(s.Secrets) > 0 {
		parts = append(parts, fmt.Sprint("secrets=", len(s.Secrets)))
	}
	if len(s.Headers) > 0 {
		parts = append(parts, "headers="+strings.Join(slices.Sorted(maps.Keys(s.Headers)), ","))
	}
	return strings.Join(parts, " ")
}

func appendSeconds(parts []string, name string, seconds *int64) []string {
	if seconds == nil {
		return parts
	}
	return append(parts, name+"="+age(*seconds))
}

func appendField[T any](parts []string, name string, value *T) []string {
	if value == nil {
		return parts
	}
	return append(parts, fmt.Sprintf("%s=%v", name, *value))
}
