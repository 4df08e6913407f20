package subject

import (
	"strings"
	"testing"
	"unicode/utf8"
)

var tokens = map[string]string{
	"acme":       "acme",
	"Acme-1_a:b": "Acme-1_a:b",
	"müller東京":   "müller東京",
	"a.b":        "a%2Eb",
	"a%2Eb":      "a%252Eb",
	">":          "%3E",
	"*":          "%2A",
	"a b\r\n":    "a%20b%0D%0A",
	"\u00a0\xff": "%C2%A0%FF",
	"":           "%",
	"%":          "%25",
}

func TestToken(t *testing.T) {
	for tenant, want := range tokens {
		if got := Token(tenant); got != want {
			t.Errorf("Token(%q) = %q, want %q", tenant, got, want)
		}
	}
}

func TestTenantRefusesForeignTokens(t *testing.T) {
	for _, token := range []string{"", "a.b", ">", "%2", "%zz", "a b"} {
		if got, err := Tenant(token); err == nil {
			t.Errorf("Tenant(%q) = %q, want an error", token, got)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	for tenant := range tokens {
		f.Add(tenant)
	}
	f.Fuzz(func(t *testing.T, tenant string) {
		token := Token(tenant)
		if token == "" || strings.ContainsAny(token, ".*> \t\r\n\x00") || !utf8.ValidString(token) {
			t.Fatalf("Token(%q) = %q is not one literal token", tenant, token)
		}
		if got, err := Tenant(token); got != tenant || err != nil {
			t.Fatalf("Tenant(%q) = %q, %v, want %q", token, got, err, tenant)
		}
	})
}
