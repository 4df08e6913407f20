package extract

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
)

func TestExpressionsInRules(t *testing.T) {
	rules := parsed(t, ` header:Tenant + CEL : json.a + "+" + key`, `cel:json.n * 2 + 1`, `cel:json.a`)
	if m := applied(rules, "acme", `{"a":"x","n":3}`); m.Tenant != "acme:x+k1" || m.Cost != 7 || m.Problem != "" ||
		m.OrderKey != applied(parsed(t, "", "", "json:a"), "", `{"a":"x"}`).OrderKey {
		t.Errorf("%+v", m)
	}
	// One that fails counts as a missing value.
	if m := applied(rules, "acme", `{}`); m.Tenant != "acme:_unknown" || m.OrderKey != 0 ||
		m.Problem != `cost is missing: no number at cel:json.n * 2 + 1: "no such key: n"` {
		t.Errorf("%+v", m)
	}
	if m := applied(parsed(t, "", "cel:json[body]", ""), "a", "{}\x00\xff"+strings.Repeat("x", 5000)); m.Problem == "" || len(m.Problem) > 200 ||
		strings.ContainsAny(m.Problem, "\x00\ufffd") {
		t.Errorf("problem %q", m.Problem)
	}
}

func TestEverySchemaIDIsPassedOver(t *testing.T) {
	for _, rule := range []string{"json:tenant", "cel:json.tenant"} {
		rules := parsed(t, rule, "", "")
		for shift := 0; shift < 32; shift += 8 {
			for b := range uint32(256) {
				prefix := binary.BigEndian.AppendUint32([]byte{0}, b<<shift)
				if got := applied(rules, "", string(prefix)+`{"tenant":"a"}`).Tenant; got != "a" {
					t.Fatalf("%s after schema id %d finds %q", rule, b<<shift, got)
				}
			}
		}
	}
}

func TestIdentify(t *testing.T) {
	const none = ""
	for _, c := range []struct{ rule, body, want string }{
		{"", `{"id":1}`, none},
		{"json:id", `{"id":" evt_1 "}`, "evt_1"},
		{"json:id", `{"id":"a:b"}`, "a:b"},
		{"json:id", `{}`, none},
		{"json:id+key", `{"id":"a:b"}`, "a%3Ab:k"},
		{"json:id+key", `{}`, none},
		{`cel:topic + "-" + string(int(time))`, "", "t-5"},
		{"cel:body", strings.Repeat("a", 256), "02d7160d77e18c6447be80c2e355c7ed4388545271702c50253b0914c65ce5fe"},
	} {
		rules, err := Rules{}.WithID(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		m := delivery.Message{IdempotencyKey: "header", Topic: "t", Key: []byte("k"), Body: []byte(c.body), Published: time.Unix(5, 0)}
		rules.Identify(&m)
		clear(m.Body)
		if m.Webhook.ID != c.want || c.want == none && m.IdempotencyKey != "header" || c.want != none && m.IdempotencyKey != c.want {
			t.Errorf("%s on %.40s: key %q, webhook id %q, want %q", c.rule, c.body, m.IdempotencyKey, m.Webhook.ID, c.want)
		}
	}
}

func BenchmarkApply(b *testing.B) {
	m := &message.Message{
		Headers: []delivery.Header{{Name: "Tenant", Value: []byte("acme")}},
		Body:    []byte(`{"account":{"id":"acme"},"max_tokens":100,"text":"` + strings.Repeat("x", 200) + `"}`),
	}
	for _, rule := range []string{"header:Tenant", "json:account.id", "cel:headers.tenant", "cel:json.account.id"} {
		rules := parsed(b, rule, "", "")
		b.Run(rule, func(b *testing.B) {
			for b.Loop() {
				rules.Apply(m)
			}
		})
	}
}
