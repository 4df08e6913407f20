package extract

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
)

func parsed(t testing.TB, tenantFrom, costFrom, orderBy string) Rules {
	t.Helper()
	r, err := Parse(tenantFrom, "", costFrom, orderBy)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func applied(r Rules, header, body string) *message.Message {
	m := &message.Message{
		Subject: "jobs.acme.sms", Key: []byte("k1"), Body: []byte(body), Problem: "stale",
		Headers: []delivery.Header{{Name: "TENANT", Value: []byte(header)}},
	}
	r.Apply(m)
	clear(m.Body) // the results must not share the message's memory
	clear(m.Headers[0].Value)
	return m
}

func TestTenant(t *testing.T) {
	for _, c := range []struct{ rule, header, body, want, problem string }{
		{"", " a b ", "", "a b", ""},
		{"", " ", "", "_unknown", ""},
		{"", "a\x00", "", "_unknown", "tenant name contains NUL"},
		{"", "\xff", "", "_unknown", "tenant name is not UTF-8"},
		{"", strings.Repeat("x", 5000), "", "_unknown", "tenant name has 5000 bytes, more than 256"},
		{"subject:2+subject:3", "", "", "acme:sms", ""},
		{"subject:4", "", "", "_unknown", ""},
		{"header:tenant + key", "", "", "_unknown:k1", ""},
		{"header:tenant + subject:9", "", "", "_unknown", ""},
		{"json:a.id", "", `{"id":1,"a":{"id":12345678901234567891}}`, "12345678901234567891", ""},
		{"json:$.to[1].id", "", `{"to":[{"id":"x"},{"id":"\u0416"}]}`, "Ж", ""},
		{`json:a\.b`, "", `{"a":{"b":"no"},"a.b":"yes"}`, "yes", ""},
		{"json:@this", "", `{"@this":"key"}`, "key", ""},
		{"json:a.@reverse", "", `{"a":{"@reverse":"key"}}`, "key", ""},
		{"json:!true", "", `{}`, "_unknown", ""},
		{"json:a", "", `{"a":null}`, "_unknown", ""},
		{"json:a", "", `{"a":{"b":1}}`, "_unknown", ""},
		{"json:a", "", `not JSON`, "_unknown", ""},
		{"json:a", "", `{"x":` + strings.Repeat("[", 1e6) + strings.Repeat("]", 1e6) + `,"a":"deep"}`, "deep", ""},
	} {
		if m := applied(parsed(t, c.rule, "", ""), c.header, c.body); m.Tenant != c.want || m.Problem != c.problem || m.Cost != 1 {
			t.Errorf("%q on %.20q, %.40q: %q, cost %d, problem %q", c.rule, c.header, c.body, m.Tenant, m.Cost, m.Problem)
		}
	}
	own, _ := Parse("", " nobody ", "", "")
	if got := applied(own, "", "").Tenant; got != "nobody" {
		t.Errorf("fallback = %q", got)
	}
}

func TestCost(t *testing.T) {
	rules := parsed(t, "", "json:n", "")
	for value, want := range map[string]int64{`7`: 7, `" 010 "`: 10, `0.01`: 1, `2.5`: 3, `1e12`: 1e12} {
		if m := applied(rules, "a", `{"n":`+value+`}`); m.Cost != want || m.Problem != "" {
			t.Errorf("%s: %d, %q", value, m.Cost, m.Problem)
		}
	}
	for value, cause := range map[string]string{
		`null`: "missing", `0`: "not positive", `-2`: "not positive", `"NaN"`: "not a number", `"Inf"`: "not a number",
		`"0x1p4"`: "not a number", `"1,5"`: "not a number", `true`: "not a number", `1000000000001`: "10^12", `1e999`: "10^12",
	} {
		if m := applied(rules, "a", `{"n":`+value+`}`); m.Cost != 1 || m.Tenant != "a" || !strings.Contains(m.Problem, cause) {
			t.Errorf("%s: %d, %q", value, m.Cost, m.Problem)
		}
	}
	for body, want := range map[string]int64{"": 1, "abc": 3} {
		if m := applied(parsed(t, "", "Bytes", ""), "a", body); m.Cost != want || m.Problem != "" {
			t.Errorf("bytes of %q: %d, %q", body, m.Cost, m.Problem)
		}
	}
}

func TestOrderKey(t *testing.T) {
	key := func(body string) uint64 { return applied(parsed(t, "", "", "json:a+json:b"), "", body).OrderKey }
	seen := map[uint64]bool{}
	for _, body := range []string{`{}`, `{"a":"xy"}`, `{"b":"xy"}`, `{"a":"x","b":"y"}`, `{"a":"y","b":"x"}`} {
		seen[key(body)] = true
	}
	if len(seen) != 5 || key(`{}`) != 0 || key(`{"a":" 1"}`) != key(`{"a":1}`) {
		t.Errorf("keys: %v", seen)
	}
	if got := applied(parsed(t, "", "", "header:Tenant"), "a", "").OrderKey; got != 0xd24ec4f1a98c6e5b {
		t.Errorf("the stored hash changed to %#x", got)
	}
}

func TestParse(t *testing.T) {
	for typed, want := range map[string]string{
		"": "header:Tenant", " HEADER : tENANT ": "header:Tenant", "Subject:02 + KEY": "subject:2+key", "JSON:$.A[0]": "json:A.0",
	} {
		if got := parsed(t, typed, "", "").TenantFrom(); got != want {
			t.Errorf("%q is spelt %q", typed, got)
		}
	}
	for _, rule := range []string{
		"Tenant", "header:", "header:a,header:b", "subject:0", "key:x", "key+", "bytes", "json:", "json:a..b", "json:a.#(b=1)", "json:a*",
		"json:a" + strings.Repeat(".a", 32), "key" + strings.Repeat("+key", 8),
	} {
		if _, err := Parse(rule, "", "", ""); err == nil {
			t.Errorf("tenant rule %q passed", rule)
		}
	}
	for _, rule := range []string{"key", "subject:1", "header:a+header:b", "5"} {
		if _, err := Parse("", "", rule, ""); err == nil {
			t.Errorf("cost rule %q passed", rule)
		}
	}
}

func TestOnlyTheNameIsAllocated(t *testing.T) {
	rules := parsed(t, "json:a.id+subject:2", "json:n", "header:x+key")
	m := &message.Message{Subject: "a.sms", Key: []byte("k"), Body: []byte(`{"a":{"id":"acme"},"n":12}`)}
	if n := testing.AllocsPerRun(100, func() { rules.Apply(m) }); n > 1 || m.Tenant != "acme:sms" {
		t.Errorf("%v allocations for %q", n, m.Tenant)
	}
}

func FuzzRules(f *testing.F) {
	f.Add(`json:a\.b[0]+header:tenant`, "x", `{"a.b":["\u0000"],"n":"\ud800"}`)
	f.Fuzz(func(t *testing.T, rule, header, body string) {
		r, err := Parse(rule, "", "json:n", rule)
		if err != nil {
			return
		}
		if again := parsed(t, r.TenantFrom(), "", "").TenantFrom(); again != r.TenantFrom() {
			t.Fatalf("%q is spelt %q, then %q", rule, r.TenantFrom(), again)
		}
		if r, err = r.WithClass(rule); err != nil {
			t.Fatal(err)
		}
		m := applied(r, header, body)
		if message.CheckTenant(m.Tenant) != nil || message.CheckClass(m.Class) != nil || m.Cost < 1 || m.Cost > MaxCost || !utf8.ValidString(m.Problem) || strings.Contains(m.Problem, "\x00") {
			t.Fatalf("%+v", m)
		}
	})
}
