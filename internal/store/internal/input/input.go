// Package input holds what both stores do to their arguments, so that they agree.
package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

const (
	// OrderLifetime is how long Prune keeps an order, answered or not.
	OrderLifetime = time.Hour
	// FreedBlobLifetime is how long a freed blob's ID is remembered.
	FreedBlobLifetime = 7 * 24 * time.Hour
	// ClassLifetime is how long Prune keeps the row of a class that is idle and past its KeepUntil.
	ClassLifetime = 7 * 24 * time.Hour
	// UnlistedClassLifetime is the same past a tenant's first store.MaxClasses.
	UnlistedClassLifetime = time.Minute
	// MaxReplays is the most that one call of Replays returns.
	MaxReplays = 1000

	maxNameBytes = 1024
)

// ErrPoolChanged is Join's refusal.
var ErrPoolChanged = errors.New("the pool was changed or deleted since its definition was read")

// IsText reports whether s can be stored as a name. What cannot matches no stored name.
func IsText(s string) bool {
	return len(s) <= maxNameBytes && utf8.ValidString(s) && !strings.ContainsRune(s, 0)
}

// Fold removes differences of case. It is done here since Postgres's idea of case follows its locale.
func Fold(s string) string { return strings.ToLower(strings.ToUpper(s)) }

// CheckPage refuses a page that selects nothing.
func CheckPage(p store.Page) error {
	if p.Limit < 1 || p.Offset < 0 {
		return fmt.Errorf("a page needs a limit from 1 and an offset from 0, not %d and %d", p.Limit, p.Offset)
	}
	return nil
}

// CheckDefinition refuses a pool without shards.
func CheckDefinition(d store.Definition) error {
	if d.Shards < 1 {
		return fmt.Errorf("a pool needs at least 1 shard, not %d", d.Shards)
	}
	return nil
}

// CheckOrder refuses an order that no owner could carry out.
func CheckOrder(o store.Order) error {
	if !slices.Contains([]store.OrderKind{store.Purge, store.Peek, store.Skip, store.Wake, store.Reset, store.Count, store.Forget}, o.Kind) {
		return fmt.Errorf("unknown kind of order %q", o.Kind)
	}
	if err := message.CheckClass(o.Class); err != nil {
		return err
	}
	return message.CheckTenant(o.Tenant)
}

// Gap is the key of a deleted rule that stands for those of forgotten tenants, with the version of the latest.
var Gap = policy.Key{Kind: policy.Everything}

// Rule is a rule as it is stored. A deleted one has only its Key.
type Rule struct {
	policy.Key
	// Settings is JSON; Redacted is the same with the secrets blanked.
	Settings, Redacted []byte
	ExpiresAt          time.Time
	LosesSecrets       bool
}

// EncodeRules checks and encodes rules. Of those with the same key, the last wins.
func EncodeRules(rules []policy.Rule) ([]Rule, error) {
	encoded := make([]Rule, 0, len(rules))
	index := make(map[policy.Key]int, len(rules))
	for _, r := range rules {
		e, err := encodeRule(r)
		if err != nil {
			return nil, fmt.Errorf("%s rule %.64q: %w", r.Kind, r.Name, err)
		}
		if i, ok := index[r.Key]; ok {
			encoded[i] = e
			continue
		}
		index[r.Key] = len(encoded)
		encoded = append(encoded, e)
	}
	return encoded, nil
}

func encodeRule(r policy.Rule) (e Rule, err error) {
	if !IsText(r.Name) || !IsText(r.Class) {
		return e, fmt.Errorf("a name must be UTF-8 without NUL, of at most %d bytes", maxNameBytes)
	}
	e.Key, e.LosesSecrets = r.Key, r.LosesSecrets
	if r.Deleted {
		return e, nil
	}
	e.ExpiresAt = r.ExpiresAt.Truncate(time.Microsecond)
	if e.Settings, err = json.Marshal(r.Settings); err != nil {
		return e, err
	}
	e.Redacted = e.Settings
	if shown := forHistory(r.Settings); !shown.Equal(r.Settings) {
		e.Redacted, err = json.Marshal(shown)
	}
	return e, err
}

// CheckUnchanged refuses an edit of a rule whose version is above its ReadAt.
func CheckUnchanged(edits []policy.Rule, version func(policy.Key) int64) error {
	for _, r := range edits {
		if r.ReadAt != nil && version(r.Key) > *r.ReadAt {
			return &store.ChangedError{Key: r.Key}
		}
	}
	return nil
}

// DecodeRules returns the rules that were encoded. Most of a large pool's settings are alike, so
// each is decoded once, and its rules share what it points to.
func DecodeRules(encoded []Rule) ([]policy.Rule, error) {
	rules := make([]policy.Rule, len(encoded))
	first := map[string]*policy.Settings{}
	for i, e := range encoded {
		r := &rules[i]
		r.Key, r.ExpiresAt, r.Deleted = e.Key, e.ExpiresAt, e.Settings == nil
		if r.Deleted {
			continue
		}
		if known := first[string(e.Settings)]; known != nil {
			r.Settings = *known
			continue
		}
		if err := json.Unmarshal(e.Settings, &r.Settings); err != nil {
			return nil, fmt.Errorf("stored %s rule %q: %w", e.Kind, e.Name, err)
		}
		first[string(e.Settings)] = &r.Settings
	}
	return rules, nil
}
