package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/storetest"
)

var oldSecret, newSecret = "whsec_" + strings.Repeat("AAAA", 8), "whsec_" + strings.Repeat("BBBB", 8)

// keyed returns a service with one key for each hex digit.
func keyed(t *testing.T, db store.Store, digits string) *Service {
	keys, err := seal.Parse(mapped([]byte(digits), func(d byte) string { return strings.Repeat(string(d), 64) }))
	check(t, err)
	return New(db).WithKeys(func() seal.Keys { return keys })
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestASecretIsAddedBesideThoseThatNobodyCanRead(t *testing.T) {
	for _, digits := range []string{"", "1"} {
		db := memstore.New()
		s := keyed(t, db, digits)
		add := SetRule{RuleName: acme, AddSecrets: []string{newSecret}}
		_, err := s.SetRule(t.Context(), add)
		wantError(t, err, "no signing secret to add to")
		first := SetRule{RuleName: acme, Settings: policy.Settings{Secrets: []string{oldSecret}}}
		for i, req := range []SetRule{first, first, add, add} {
			if result, err := s.SetRule(t.Context(), req); err != nil || result.Changed != (i%2 == 0) {
				t.Errorf("keys %q, edit %d: %+v, %v", digits, i, result, err)
			}
		}
		rules, _ := storedRules(t, db)
		sealed := rules[0].Settings.Sealed()
		if check(t, s.keys().OpenAll(rules, time.Now())); sealed != (digits != "") || !slices.Equal(rules[0].Settings.Secrets, []string{oldSecret, newSecret}) {
			t.Errorf("keys %q: stored %q, sealed: %t", digits, rules[0].Settings.Secrets, sealed)
		}
	}
}

func TestAKeyIsUsedOnlyOnceEveryWorkerHasIt(t *testing.T) {
	db := memstore.New()
	both := keyed(t, db, "21")
	ids, worker := both.keys().IDs(), storetest.Join(t, db, time.Hour)
	give := func(s *Service, secret string) error {
		_, err := s.SetRule(t.Context(), SetRule{RuleName: acme, Settings: policy.Settings{Secrets: []string{secret}}})
		return err
	}
	wantKey := func(id string) {
		t.Helper()
		if rules, _ := storedRules(t, db); seal.KeyOf(rules[0].Settings.Secrets[0]) != id {
			t.Errorf("stored %q, want key %s", rules[0].Settings.Secrets, id)
		}
	}
	worker.Commit(store.Commit{Status: store.WorkerStatus{Clock: time.Now(), Keys: ids[1:]}})
	wantError(t, give(New(db), oldSecret), "set WEIR_SECRETS_KEY")
	wantError(t, give(keyed(t, db, "2"), oldSecret), "lacks the key")
	wantError(t, give(both, policy.SealedPrefix+"x"), "give it unencrypted")
	check(t, give(both, oldSecret))
	wantKey(ids[1])
	_, err := both.Encrypt(t.Context())
	wantError(t, err, "lacks the key")

	worker.Commit(store.Commit{Status: store.WorkerStatus{Clock: time.Now(), Keys: ids}})
	_, err = keyed(t, db, "2").Encrypt(t.Context())
	wantError(t, err, "add the key that they were stored with")
	_, err = both.Encrypt(t.Context())
	check(t, err)
	wantKey(ids[0])
}
