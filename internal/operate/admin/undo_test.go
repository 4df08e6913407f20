package admin

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
)

func storedRules(t *testing.T, db store.Store) ([]policy.Rule, int64) {
	rules, version, err := db.Rules(t.Context(), 0)
	check(t, err)
	return rules, version
}

func sameRule(a, b policy.Rule) bool {
	return a.Key == b.Key && a.ExpiresAt.Equal(b.ExpiresAt) && a.Settings.Equal(b.Settings)
}

func TestUndoingEditsInTurnPassesThroughEveryEarlierState(t *testing.T) {
	for seed := range uint64(30) {
		dice, db := rand.New(rand.NewPCG(seed, 0)), memstore.New()
		s, before := New(db), map[int64][]policy.Rule{}
		for range 30 {
			name := RuleName{Kind: policy.Tenant, Name: fmt.Sprint(dice.IntN(2))}
			fields := []policy.Settings{
				{Weight: new(1 + dice.IntN(3))}, {Secrets: []string{"whsec_" + strings.Repeat("AAAA", 8+dice.IntN(3))}},
				{URL: new(fmt.Sprint("https://example.test/?key=", dice.IntN(3)))}, {URL: new("https://example.test/")},
			}[dice.IntN(4)]
			rules, version := storedRules(t, db)
			before[version+1] = rules
			var err error
			switch forSeconds := int64(3600 * dice.IntN(2)); dice.IntN(6) {
			case 0:
				_, err = s.ApplyRules(t.Context(), ApplyRules{Rules: []Rule{{RuleName: name, Settings: fields}}, Prune: true})
			case 1:
				_, err = s.SetRule(t.Context(), SetRule{RuleName: name, Unset: []string{"secrets"}, ForSeconds: forSeconds})
			case 2:
				_, err = s.Pause(t.Context(), Target{Tenant: name.Name, ForSeconds: forSeconds})
			default:
				_, err = s.SetRule(t.Context(), SetRule{RuleName: name, Settings: fields, ForSeconds: forSeconds})
			}
			check(t, err)
		}
		for _, id := storedRules(t, db); id > 0; id-- {
			_, err := s.Undo(t.Context(), Undo{ID: id})
			if got, _ := storedRules(t, db); err != nil || !slices.EqualFunc(got, before[id], sameRule) {
				t.Fatalf("seed %d, edit %d: got %+v, %v; want %+v", seed, id, got, err, before[id])
			}
		}
	}
}

func TestUndoBringsBackNothingThatHasExpired(t *testing.T) {
	db := memstore.New()
	s := New(db)
	set(t, s, acme, "1/s", 0)
	set(t, s, acme, "2/s", 3600)
	_, err := s.DeleteRule(t.Context(), DeleteRule{RuleName: acme})
	check(t, err)

	db.SetClockOffset(store.UndoWithin)
	if _, err := s.Undo(t.Context(), Undo{}); !strings.Contains(fmt.Sprint(err), "last 7 days") {
		t.Errorf("after a week: %v", err)
	}
	db.SetClockOffset(2 * time.Hour)
	if undone, err := s.Undo(t.Context(), Undo{}); err != nil || len(undone.Changes) != 1 {
		t.Errorf("after two hours: %+v, %v", undone, err)
	}
	wantLimit(t, s, "1/s")
}
