package admin

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/internal/policy"
)

// maxRowErrors is how many bad rows one error spells out.
const maxRowErrors = 20

// ApplyRules replaces whole rules, or merges into them. A rule keeps its stored secrets unless it gives others.
type ApplyRules struct {
	Rules  []Rule   `json:"rules" doc:"Errors number them from 1, unless lines are given."`
	Lines  []int    `json:"lines,omitempty" doc:"For errors: the line of each rule in the file that it came from."`
	Prune  bool     `json:"prune,omitempty" doc:"Also delete the lasting rules that are not given."`
	DryRun bool     `json:"dry_run,omitempty" doc:"Only return the changes."`
	Merge  bool     `json:"merge,omitempty" doc:"Keep the stored fields that a rule does not give."`
	Unset  []string `json:"unset,omitempty" doc:"With merge: fields that are not kept."`
	Condition
}

// Applied is the outcome of ApplyRules.
type Applied struct {
	DryRun    bool     `json:"dry_run"`
	Changes   []Change `json:"changes"`
	Unchanged int      `json:"unchanged" doc:"Given rules that were stored already, or have expired."`
	Version   int64    `json:"version" doc:"That of the rules before the changes."`
	Notes     []string `json:"notes" doc:"Warnings, such as of a weak signing secret."`
}

func (s *Service) ApplyRules(ctx context.Context, req ApplyRules) (Applied, error) {
	if req.Prune && len(req.Rules) == 0 {
		return Applied{}, Invalid.errorf("no rules are given, so pruning would delete them all")
	}
	if len(req.Lines) > 0 && len(req.Lines) != len(req.Rules) {
		return Applied{}, Invalid.errorf("%d lines are given for %d rules", len(req.Lines), len(req.Rules))
	}
	e, err := s.editIf(ctx, req.Condition, req.DryRun, req.draft)
	if err != nil {
		return Applied{}, err
	}
	result := Applied{DryRun: req.DryRun, Changes: e.changes, Unchanged: len(req.Rules), Version: e.version, Notes: req.secretNotes()}
	for _, c := range e.changes {
		if c.After != nil {
			result.Unchanged--
		}
	}
	return result, nil
}

func (req ApplyRules) draft(rules *policy.Set, now time.Time) ([]policy.Rule, error) {
	without, err := unsetter(req.Unset)
	if err != nil {
		return nil, err
	}
	first := make(map[policy.Key]int, len(req.Rules))
	for i, row := range req.Rules {
		if key := row.Stored().Key; first[key] == 0 {
			first[key] = i + 1
		}
	}
	planExists := func(name string) bool {
		return first[policy.Key{Kind: policy.Plan, Name: name}] > 0 || !req.Prune && hasPlan(rules, name)
	}
	var edits []policy.Rule
	var problems rowErrors
	for i, row := range req.Rules {
		r := row.Stored()
		if expired(r, now) {
			continue
		}
		old, _ := current(rules, r.Key, now)
		if req.Merge {
			r.Settings = without(old.Settings).Merge(r.Settings)
		}
		r.Settings = r.Settings.WithSecretsOf(old.Settings)
		if twin := first[r.Key] - 1; twin != i {
			problems.addf("%s (%s): repeats %s", req.place(i), row.RuleName, req.place(twin))
		} else if err := cmp.Or(checkGiven(row.Settings), checkRule(r, planExists)); err != nil {
			problems.addf("%s (%s): %v", req.place(i), row.RuleName, err)
		} else {
			edits = append(edits, r)
		}
	}
	if problems.count > 0 {
		return nil, problems.err()
	}
	if req.Prune {
		edits = append(edits, pruned(rules, first)...)
	}
	return edits, nil
}

// place says where the operator finds the rule of that index.
func (req ApplyRules) place(i int) string {
	if len(req.Lines) > 0 {
		return fmt.Sprint("line ", req.Lines[i])
	}
	return fmt.Sprint("rule ", i+1)
}

// pruned spares temporary rules and pauses: they answer an incident, which no file knows of.
func pruned(rules *policy.Set, given map[policy.Key]int) []policy.Rule {
	var removals []policy.Rule
	for _, r := range rules.Rules() {
		if given[r.Key] == 0 && !r.Temporary && r.Kind != policy.Environment && !r.Kind.IsPause() {
			removals = append(removals, policy.Rule{Key: r.Key, Deleted: true})
		}
	}
	return removals
}

// rowErrors spells out the first bad rows, and counts them all.
type rowErrors struct {
	shown []string
	count int
}

func (e *rowErrors) addf(format string, args ...any) {
	if e.count++; e.count <= maxRowErrors {
		e.shown = append(e.shown, fmt.Sprintf(format, args...))
	}
}

func (e *rowErrors) err() error {
	text := strings.Join(e.shown, "\n")
	if more := e.count - len(e.shown); more > 0 {
		text += fmt.Sprintf("\nand %d more", more)
	}
	return Invalid.errorf("nothing was changed:\n%s", text)
}
