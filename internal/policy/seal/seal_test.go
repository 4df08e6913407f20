package seal

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
)

const oldKey, newKey = "++++++++++++++++++++++++++++++++++++++++++8=", "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

var (
	acme  = policy.Key{Kind: policy.Tenant, Name: "acme"}
	plain = policy.Settings{
		URL: new("https://u:hunter2@example.test/hook?token=hunter2"), Secrets: []string{"whsec_hunter2A", "whsec_hunter2B"},
		Headers: map[string]string{"X-Api-Key": "hunter2", "X-Other": "hunter2 too"}, Weight: new(2),
	}
)

func keys(t testing.TB, texts ...string) Keys {
	ks, err := Parse(texts)
	if err != nil {
		t.Fatal(err)
	}
	return ks
}

func TestKeysAsPeopleWriteThem(t *testing.T) {
	ids := keys(t, oldKey, strings.TrimSuffix(oldKey, "="), strings.ReplaceAll(oldKey, "+", "-"), newKey, strings.ToUpper(newKey)).IDs()
	if ids[0] != ids[1] || ids[0] != ids[2] || ids[3] != ids[4] || ids[0] == ids[3] {
		t.Errorf("the IDs are %v", ids)
	}
	for _, bad := range []string{"hunter2", newKey[:32], newKey + "00", oldKey[4:], "!" + oldKey[1:]} {
		if _, err := Parse([]string{newKey, bad}); err == nil || !strings.Contains(err.Error(), "key 2") || strings.Contains(err.Error(), bad) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestSealedSettingsHoldNoSecretAndOpenAgain(t *testing.T) {
	ks := keys(t, oldKey)
	sealed := ks.Seal(acme, plain)
	if text, err := json.Marshal(sealed); err != nil || strings.Contains(string(text), "hunter2") {
		t.Errorf("sealed: %s, %v", text, err)
	}
	if !ks.Open(acme, sealed).Equal(plain) || !sealed.Redacted().Equal(plain.Redacted()) {
		t.Errorf("it opens to %+v, and shows as %+v", ks.Open(acme, sealed), sealed.Redacted())
	}
	if ks.Seal(acme, plain).Equal(sealed) || !ks.Seal(acme, sealed).Equal(sealed) {
		t.Error("a nonce was repeated, or a sealed value changed")
	}
	if public := (policy.Settings{URL: new("https://example.test/hook")}); !ks.Seal(acme, public).Equal(public) {
		t.Error("a URL with no secret was sealed")
	}
	if rule := (policy.Rule{Key: acme, Settings: policy.Settings{Secrets: sealed.Secrets}}); !rule.BeyondFirstRelease() {
		t.Error("the first release would be given a sealed secret")
	}
}

func TestRotation(t *testing.T) {
	sealed := keys(t, oldKey).Seal(acme, plain)
	if only := keys(t, newKey); !only.Open(acme, sealed).Equal(sealed) || !only.Seal(acme, sealed).Equal(sealed) {
		t.Error("another key changed it")
	}
	if rotated := keys(t, newKey, oldKey).Seal(acme, sealed); !keys(t, newKey).Open(acme, rotated).Equal(plain) {
		t.Error("the new key does not open it")
	}
}

func TestAValueOpensOnlyWhereItWasSealed(t *testing.T) {
	ks := keys(t, oldKey)
	sealed := ks.Seal(acme, plain)
	moved := policy.Settings{Headers: map[string]string{"X-Other": sealed.Headers["X-Api-Key"], "X-Api-Key": sealed.Secrets[0]}}
	other := policy.Key{Kind: policy.Tenant, Name: "other"}
	class := policy.Key{Kind: policy.Tenant, Name: "acme", Class: "otp"}
	if !ks.Open(acme, moved).Equal(moved) || !ks.Open(other, sealed).Equal(sealed) || !ks.Open(class, sealed).Equal(sealed) {
		t.Error("a moved value was opened")
	}
	err := ks.OpenAll([]policy.Rule{{Key: acme, Settings: plain}, {Key: other, Settings: sealed}, {Key: acme, Settings: moved}}, time.Now())
	if err == nil || !strings.Contains(err.Error(), `tenant "other" and 1 more`) {
		t.Error(err)
	}
}

func FuzzOpen(f *testing.F) {
	ks := keys(f, oldKey)
	f.Add(ks.Seal(acme, plain).Secrets[0])
	f.Add(policy.SealedPrefix + ks[0].id + ":AA")
	f.Fuzz(func(t *testing.T, value string) {
		if got := ks.Open(acme, policy.Settings{Secrets: []string{value}}).Secrets[0]; got != value && got != plain.Secrets[0] {
			t.Fatalf("%q opened to %q", value, got)
		}
	})
}
