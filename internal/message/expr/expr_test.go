package expr

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

func compiled(t testing.TB, text string) *Program {
	t.Helper()
	p, err := Compile(text, Use{Answer: true})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return p
}

func input(body string) *Input {
	return &Input{
		Content: Content{Body: []byte(body), Headers: []delivery.Header{
			{Name: "Tenant", Value: []byte(`"ac\u006de"`)}, {Name: "TENANT", Value: []byte("second")}, {Name: "X-Tier", Value: []byte("gold")},
		}},
		Key: []byte{0, 0, 0, 1, 0, 0, 0, 0xff}, Subject: "jobs.acme", Topic: "orders", Time: time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC).UnixNano(),
		Status: 429, Answer: Content{Body: []byte(`{"n":2}`), Headers: []delivery.Header{{Name: "Retry-After", Value: []byte("3")}}},
	}
}

func TestResults(t *testing.T) {
	const changed, fails = `(json.after != null ? json.after : json.before).tenant`, "an error"
	for _, c := range []struct{ text, body, want string }{
		{changed, `{"before":{"tenant":"old"},"after":{"tenant":"a"}}`, "a"},
		{changed, `{"before":{"tenant":"a"},"after":null}`, "a"},
		{changed, ``, fails},
		{`json.?after.?tenant.orValue(json.before.tenant)`, `{"before":{"tenant":"a"},"after":null}`, "a"},
		{`parseJSON(headers.tenant)`, "", "acme"},
		{`parseJSON(headers["x-tier"])`, "", fails},
		{`bigEndian(key)`, "", "4294967551"},
		{`bigEndian(b"\xff\xfe")`, "", "-2"},
		{`bigEndian(body)`, "123456789", fails},
		{`base64.encode(bytes(key))`, "", "AAAAAQAAAP8="},
		{`"/a/{id}".replace("{id}", body) + body.replace(topic, "-") + [body, topic].join(topic) + [body].join()`, "x", "/a/xxxordersordersx"},
		{`urlEncode(body)`, "a b/+", "a%20b%2F%2B"},
		{`subject.split(".")[1] + ":" + topic + ":" + string(time.getFullYear())`, "", "acme:orders:2026"},
		{`size(body) / 4 + json.max_tokens`, `{"max_tokens":100}`, "104"},
		{`math.greatest(1, json.n)`, `{"n":0}`, "1"},
		{`json.n > 1.5 && json.x > 1`, `{"n":2,"x":1.5}`, "true"},
		{`json.to.filter(r, r.kind == "sms").size()`, `{"to":[{"kind":"sms"},{"kind":"mail"}]}`, "1"},
		{`json.id`, `{"id":9007199254740993}`, "9007199254740993"},
		{`json.id`, `{"id":18446744073709551615}`, "18446744073709551615"},
		{`json.id`, `{"id":123456789012345678901234567890}`, "123456789012345678901234567890"},
		{`json.id`, `{"id":1e3}`, "1000"},
		{`json.id`, "\x00\x00\x00\x00[" + `{"id":1}`, "1"},
		{`json.id`, "\ufeff" + `{"id":1}`, "1"},
		{`json.id`, `{"id":null}`, ""},
		{`json.?id`, `not JSON`, ""},
		{`json.id`, `{"id":{}}`, fails},
		{`json.id`, `{"x":` + strings.Repeat("[", 1e6) + strings.Repeat("]", 1e6) + `,"id":1}`, fails},
		{`1 / json.n`, `{"n":0}`, fails},
		{`answer.status + answer.json.n + json.n + int(answer.headers["retry-after"]) + size(answer.body)`, `{"n":1000}`, "1441"},
		{`has(answer.json.error)`, "", "false"},
	} {
		got, err := compiled(t, c.text).Run(input(c.body))
		if err != nil {
			got = fails
		}
		if got != c.want {
			t.Errorf("%s on %.60q gives %q (%v), want %q", c.text, c.body, got, err, c.want)
		}
	}
}

func TestMistakes(t *testing.T) {
	words := Use{Words: []string{"busy", "retry"}}
	for _, c := range []struct {
		text string
		use  Use
		want string
	}{
		{" ", Use{}, "needs an expression"},
		{`json.a +`, Use{}, "column 9 "},
		{"json.a +\n  heders.b", Use{}, "line 2, column 3 "},
		{`body + 1`, Use{}, "column 6 "},
		{`answer.status`, Use{}, "undeclared reference to 'answer'"},
		{`answer.code`, Use{Answer: true}, "undeclared reference to 'answer.code'"},
		{`body.matches("(")`, Use{}, "column 14 "},
		{`headers`, Use{}, "gives map(string, string)"},
		{`body == ""`, Use{Number: true}, "gives bool, and not a number"},
		{`body == "" ? "BUSY" : body == "x" ? "" : "retyr"`, words, `column 42 of the expression: "retyr" is not one of busy, retry`},
		{`body.replace("", body)`, Use{}, "replace needs a literal"},
		{`json.list.join(json.between)`, Use{}, "join needs a literal"},
		{`1`, words, "gives int"},
		{strings.Repeat("(", 1000) + "1" + strings.Repeat(")", 1000), Use{}, "recursion"},
		{strings.Repeat("1+", 3000) + "1", Use{}, "longer than"},
	} {
		if _, err := Compile(c.text, c.use); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%.60s: %v, want %q", c.text, err, c.want)
		}
	}
}

var (
	largeBody = `{"text":"` + strings.Repeat("x", 500_000) + `","list":[` + strings.Repeat("1,", 20_000) + `1]}`
	costly    = []string{
		`json.list.all(a, json.list.all(b, a == b))`,
		`json.list.all(a, size(body) > 0)`,
		`json.list.all(a, size(json.text + json.text) > 0)`,
		`json.list.all(a, !(2 in json.list))`,
		`json.list.all(a, json == json)`,
		`json.list.all(a, has(parseJSON(body).text))`,
		`json.list.all(a, !json.text.matches("y+z"))`,
	}
)

func TestACostlyExpressionIsCutOff(t *testing.T) {
	in := input(largeBody)
	for _, text := range costly {
		if _, err := compiled(t, text).Run(in); !errors.Is(err, ErrTooCostly) {
			t.Errorf("%s: %v", text, err)
		}
	}
	if got, err := compiled(t, `size(body) + size(json.list.map(a, a + 1)) + (body.contains("y") ? 1 : 0)`).Run(in); got != fmt.Sprint(len(largeBody)+20_001) {
		t.Errorf("one pass over a large body gives %q, %v", got, err)
	}
}

func TestABodyIsParsedOnlyIfUsed(t *testing.T) {
	in := input(`{"a":1}`)
	if _, err := compiled(t, `topic != "" ? topic : json.a`).Run(in); err != nil || in.json != nil {
		t.Errorf("parsed as %v: %v", in.json, err)
	}
}

func TestReads(t *testing.T) {
	p := compiled(t, `json.exists(key, key == subject) ? answer.json.a : json.topic`)
	for variable, want := range map[string]bool{"json": true, "subject": true, "answer.json": true, "key": false, "topic": false, "answer.body": false} {
		if p.Reads(variable) != want {
			t.Errorf("reads %s: %v", variable, !want)
		}
	}
}

func FuzzRun(f *testing.F) {
	f.Add(`json.a[0] + bigEndian(body)`, `{"a":[1]}`)
	f.Fuzz(func(t *testing.T, text, body string) {
		if p, err := Compile(text, Use{Answer: true}); err == nil {
			if got, err := p.Run(input(body)); err != nil && (got != "" || strings.HasPrefix(err.Error(), "internal error")) {
				t.Fatalf("%s on %q: %q, %v", text, body, got, err)
			}
		}
	})
}

func BenchmarkCutOff(b *testing.B) {
	for i, text := range costly {
		p, in := compiled(b, text), input(largeBody)
		b.Run(fmt.Sprint(i), func(b *testing.B) {
			for b.Loop() {
				_, _ = p.Run(in)
			}
		})
	}
}
