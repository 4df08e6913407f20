package policy

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"
)

func checkedHeaders(text string) (map[string]string, error) {
	headers, err := ParseHeaders(text)
	if err != nil {
		return nil, err
	}
	return headers, Rule{Key: Key{Kind: Default}, Settings: Settings{Headers: headers}}.Check()
}

func TestHeadersAsPeopleWriteThem(t *testing.T) {
	want := map[string]string{"Authorization": "Bearer a:b", "X-Api-Key": "k"}
	got, err := checkedHeaders("\uFEFF# acme's\r\n authorization :  Bearer a:b \r\n\r\nX-API-KEY:k")
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	given := Settings{Headers: map[string]string{"authorization": " Bearer a:b", "x-api-key": Placeholder}}
	if got := given.WithSecretsOf(Settings{Headers: map[string]string{"X-Api-Key": "k", "X-Old": "o"}}).Headers; !maps.Equal(got, want) {
		t.Errorf("handed back: %q", got)
	}
}

func TestWrongHeadersAreRefusedWithoutTheirValues(t *testing.T) {
	var many string
	for i := range MaxHeaders + 1 {
		many += fmt.Sprintf("X-%d: hunter2\n", i)
	}
	for text, cause := range map[string]string{
		"A: b\nhunter2": "line 2", "A: hunter2\na: c": "repeats", "Bearer hunter2: x": "name", "Host: hunter2": "belongs",
		"weir_tenant: hunter2": "belongs", "Webhook-Signature: hunter2": "belongs", "A: hunter2\rB: c": "control", "A: hunter2\xff": "UTF-8",
		"A:": "empty", "A: REDACTED": "placeholder", "A: " + strings.Repeat("hunter2", 1200): "longer", many: "more than 32",
	} {
		if _, err := checkedHeaders(text); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: %v, want %q", text, err, cause)
		}
	}
}

func TestTheNearestRulesHeadersApplyWhole(t *testing.T) {
	var s Set
	shared, own := map[string]string{"A": "1", "B": "2"}, map[string]string{"A": "3"}
	s.Apply([]Rule{rule(Default, "", Settings{Headers: shared}), rule(Tenant, "acme", Settings{Headers: own}), rule(Tenant, "b", Settings{Weight: new(2)})})
	if a, b := s.Resolve("acme", time.Time{}).Headers, s.Resolve("b", time.Time{}).Headers; !maps.Equal(a, own) || !maps.Equal(b, shared) {
		t.Errorf("got %v and %v", a, b)
	}
}

func TestHeadersDoNotFollowAURLToAnotherServer(t *testing.T) {
	for url, follows := range map[string]bool{
		"https://u:p@API.test?a=b": true, "https://api.test/other": true,
		"http://api.test/": false, "https://api.test:8443/": false, "https://api.test@customer.test/": false,
	} {
		var s Set
		s.Apply([]Rule{
			rule(Default, "", Settings{URL: new("https://api.test/in"), Headers: map[string]string{"Authorization": "ours"}}),
			rule(Tenant, "acme", Settings{URL: &url}),
			{Key: Key{Kind: Tenant, Name: "b", Class: "own"}, Settings: Settings{URL: &url}},
		})
		for i, p := range []*Policy{s.Resolve("acme", t0), s.ResolveClass("acme", "any", t0), s.ResolveClass("b", "own", t0)} {
			if (len(p.Headers) == 1) != follows {
				t.Errorf("policy %d: %s gets %v", i, url, p.Headers)
			}
		}
	}
}

func FuzzParseHeaders(f *testing.F) {
	f.Add("A: b\r\n#c\nd-e:f")
	f.Fuzz(func(t *testing.T, text string) {
		headers, err := checkedHeaders(text)
		if err == nil && (!maps.Equal(tidyHeaders(headers), headers) || strings.ContainsAny(fmt.Sprint(headers), "\r\n\x00")) {
			t.Fatalf("took %q", headers)
		}
	})
}
