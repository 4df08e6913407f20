package admin

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
)

// checkGiven refuses what passes for an encrypted value. Only the store makes those: a worker stops at one that it cannot open.
func checkGiven(s policy.Settings) error {
	if s.Sealed() {
		return Invalid.errorf("a URL, secret or header cannot start with %s: give it unencrypted", policy.SealedPrefix)
	}
	return nil
}

func addSecrets(r *policy.Rule, more []string, keys seal.Keys) error {
	s := &r.Settings
	if len(more) == 0 {
		return nil
	}
	if err := policy.CheckSecrets(more); err != nil {
		return Invalid.errorf("%v", err)
	}
	if len(s.Secrets) == 0 {
		return Invalid.errorf("the rule has no signing secret to add to; setting one (--secret-file) replaces any that it gets from a plan, the default or the workers")
	}
	known := keys.Open(r.Key, *s).Secrets
	for _, secret := range more {
		if !slices.Contains(known, secret) {
			s.Secrets, known = append(slices.Clip(s.Secrets), secret), append(slices.Clip(known), secret)
		}
	}
	return nil
}

// secretNotes warns of the first rule with a weak signing secret, and counts the others.
func (req ApplyRules) secretNotes() []string {
	notes, weak := []string{}, 0
	for i, row := range req.Rules {
		if warning := policy.WarnOfSecrets(row.Secrets); warning != "" {
			if weak++; weak == 1 {
				notes = append(notes, fmt.Sprintf("%s (%s): %s", req.place(i), row.RuleName, warning))
			}
		}
	}
	if weak > 1 {
		notes[0] += fmt.Sprintf(" (%d rules have such a secret)", weak)
	}
	return notes
}
