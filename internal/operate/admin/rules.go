package admin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/internal/policy"
)

// RuleName identifies a lasting rule, and the temporary one above it.
type RuleName struct {
	Kind  policy.Kind `json:"kind" enum:"environment,default,cap,plan,pattern,tenant,pause,pause-pattern"`
	Name  string      `json:"name,omitempty" doc:"Absent for the default and the cap."`
	Class string      `json:"class,omitempty" doc:"A name, or a pattern with *. The rule is then for those classes alone."`
}

// String returns a phrase such as `plan "gold"`.
func (n RuleName) String() string {
	if n.Class != "" {
		return fmt.Sprintf("class %.300q of %s", n.Class, RuleName{Kind: n.Kind, Name: n.Name})
	}
	switch n.Kind {
	case policy.Environment:
		return "the workers' environment"
	case policy.Default:
		return "the default"
	case policy.Cap:
		return "the shared cap"
	}
	return fmt.Sprintf("%.40s %.300q", n.Kind, n.Name)
}

func (n RuleName) key(temporary bool) policy.Key {
	return policy.Key{Kind: n.Kind, Name: n.Name, Class: n.Class, Temporary: temporary}
}

// removals delete the temporary rule and the lasting one, in that order.
func (n RuleName) removals() []policy.Rule {
	return []policy.Rule{{Key: n.key(true), Deleted: true}, {Key: n.key(false), Deleted: true}}
}

func nameOf(k policy.Key) RuleName { return RuleName{Kind: k.Kind, Name: k.Name, Class: k.Class} }

// Rule is one stored piece of policy. In results, policy.Placeholder stands for its secrets.
type Rule struct {
	RuleName
	policy.Settings
	ExpiresAt time.Time `json:"expires_at,omitzero" doc:"Set on a temporary rule, which covers the lasting one until then."`
}

// RuleOf returns r in the form of requests and results, with whatever secrets it holds.
func RuleOf(r policy.Rule) Rule {
	return Rule{RuleName: nameOf(r.Key), Settings: r.Settings, ExpiresAt: r.ExpiresAt.UTC()}
}

// Stored is the reverse of RuleOf.
func (r Rule) Stored() policy.Rule {
	return policy.Rule{Key: r.key(!r.ExpiresAt.IsZero()), Settings: r.Settings, ExpiresAt: r.ExpiresAt}
}

func shownRule(r policy.Rule) Rule {
	r.Settings = r.Settings.Redacted()
	return RuleOf(r)
}

// RuleQuery selects rules that have not expired.
type RuleQuery struct {
	Kind   policy.Kind `query:"kind" enum:"environment,default,cap,plan,pattern,tenant,pause,pause-pattern" doc:"All but pauses unless given."`
	Search string      `query:"search" doc:"Text that the name contains, in any case."`
	Class  string      `query:"class" doc:"Only rules for this class: by its name, or by a pattern that matches it."`
	Name   string      `query:"name" doc:"The whole name."`
	Limit  int         `query:"limit" minimum:"0" doc:"How many to return: all unless given."`
}

// Change is the difference that an edit makes to one rule.
type Change struct {
	RuleName
	Temporary bool             `json:"temporary"`
	Before    *policy.Settings `json:"before,omitempty" doc:"Absent if the rule is new."`
	After     *policy.Settings `json:"after,omitempty" doc:"Absent if the rule is deleted."`
	ExpiresAt time.Time        `json:"expires_at,omitzero"`
}

func newChange(key policy.Key, before, after *policy.Settings, expiresAt time.Time) Change {
	c := Change{RuleName: nameOf(key), Temporary: key.Temporary, ExpiresAt: expiresAt.UTC()}
	if before != nil {
		c.Before = new(before.Redacted())
	}
	if after != nil {
		c.After = new(after.Redacted())
	}
	return c
}

// HistoryQuery selects the latest edits.
type HistoryQuery struct {
	Name  string `query:"name" doc:"Only the edits of this tenant, pattern or plan."`
	Class string `query:"class" doc:"Only those of rules for this class, among the latest 10,000."`
	Limit int    `query:"limit" doc:"100 unless given, 10,000 at most."`
}

// Edit is a change that was made.
type Edit struct {
	ID int64     `json:"id,omitempty" doc:"For undo; shared by the changes of one edit. Absent if the first release recorded it."`
	At time.Time `json:"at"`
	By string    `json:"by"`
	Change
}

func (s *Service) ListRules(ctx context.Context, q RuleQuery) ([]Rule, error) {
	search := strings.ToLower(q.Search)
	found, err := s.listRules(ctx, func(r policy.Rule) bool {
		return (q.Name == "" || r.Name == q.Name) && (r.Kind == q.Kind || q.Kind == "" && !r.Kind.IsPause()) &&
			strings.Contains(strings.ToLower(r.Name), search) && isFor(r.Key, q.Class)
	})
	if q.Limit > 0 && q.Limit < len(found) {
		found = found[:q.Limit]
	}
	return found, err
}

// isFor reports whether the key names or matches the class. Any key is for the empty one.
func isFor(k policy.Key, class string) bool {
	return class == "" || k.Class != "" && policy.Matches(k.Class, class)
}

// listRules returns those that are wanted and have not expired.
func (s *Service) listRules(ctx context.Context, wanted func(policy.Rule) bool) ([]Rule, error) {
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	found := []Rule{}
	err = s.withRules(ctx, func(rules *policy.Set) error {
		for _, r := range rules.Rules() {
			if wanted(r) && !expired(r, view.Now) {
				found = append(found, shownRule(r))
			}
		}
		return nil
	})
	return found, err
}

func (s *Service) RuleHistory(ctx context.Context, q HistoryQuery) ([]Edit, error) {
	page, err := Page{Limit: q.Limit}.forStore()
	if err != nil {
		return nil, err
	}
	if err := checkSearch("name", q.Name); err != nil {
		return nil, err
	}
	read := page.Limit
	if q.Class != "" {
		read = MaxLimit
	}
	rows, err := s.store.History(ctx, q.Name, read)
	if err != nil {
		return nil, fmt.Errorf("read the history of rules: %w", err)
	}
	edits := []Edit{}
	for _, e := range rows {
		if isFor(e.Key, q.Class) && len(edits) < page.Limit {
			edits = append(edits, Edit{ID: e.ID, At: e.At.UTC(), By: e.By, Change: newChange(e.Key, e.Before, e.After, e.ExpiresAt)})
		}
	}
	return edits, nil
}

// withRules brings the copy of the rules up to date, and calls use with sole access to it.
func (s *Service) withRules(ctx context.Context, use func(*policy.Set) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, version, err := s.store.Rules(ctx, s.version)
	if err == nil && version < s.version { // the pool was deleted, or its database restored
		s.forgetRules()
		changes, version, err = s.store.Rules(ctx, 0)
	}
	if err != nil {
		return fmt.Errorf("read rules: %w", err)
	}
	s.rules.Apply(changes)
	s.version = version
	return use(s.rules)
}

func (s *Service) forgetRules() { s.rules, s.version = new(policy.Set), 0 }

func expired(r policy.Rule, now time.Time) bool { return r.Temporary && !r.ExpiresAt.After(now) }

// current returns a rule unless it has expired.
func current(rules *policy.Set, key policy.Key, now time.Time) (policy.Rule, bool) {
	if r, ok := rules.Get(key); ok && !expired(r, now) {
		return r, true
	}
	return policy.Rule{}, false
}
