package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"
	"github.com/tidwall/gjson"
)

var apply = route{"POST", Prefix + "/rules/apply"}

// list joins items until they take about size bytes.
func list(size int, item func(i int) string) string {
	var b strings.Builder
	for i := 0; b.Len() < size; i++ {
		b.WriteString(item(i) + ",")
	}
	return strings.TrimSuffix(b.String(), ",")
}

func repeat(size int, item string) string { return list(size, func(int) string { return item }) }

func TestFloodsOfMistakesGetTwentyErrors(t *testing.T) {
	const large, small = 1 << 20, maxBody - 100
	h := newHandler(Config{Loopback: true})
	unknown := func(i int) string { return fmt.Sprintf(`"x%d":0`, i) }
	for _, c := range []struct {
		route       route
		body, first string
	}{
		{apply, `{"rules":[` + repeat(10<<20, `{}`) + `]}`, "body.rules[0]"},
		{apply, `{"RULES":[{"kind":"default"},` + repeat(large, `7`) + `]}`, "body.rules[1]"},
		{apply, `{"rules":[],"lines":[` + repeat(large, `""`) + `]}`, "body.lines[0]"},
		{apply, `{"rules":[{"kind":"default","secrets":[` + repeat(large, `0`) + `]}]}`, "body.rules[0].secrets[0]"},
		{apply, `{"rules":[],` + list(large, unknown) + `}`, "body.x0"},
		{route{"POST", Prefix + "/rules/set"}, `{"kind":"default","unset":[` + repeat(small, `0`) + `]}`, "body.unset[0]"},
		{route{"POST", Prefix + "/dead-letters/delete"}, `{"ids":[` + repeat(small, `""`) + `]}`, "body.ids[0]"},
	} {
		got := send(h, c.route, c.body)
		var problem huma.ErrorModel
		if err := json.Unmarshal(got.Body.Bytes(), &problem); err != nil {
			t.Fatal(err)
		}
		if got.Code != 422 || len(problem.Errors) != 20 || problem.Errors[0].Location != c.first {
			t.Errorf("%.50s: got %d with %d errors: %.200s", c.body, got.Code, len(problem.Errors), got.Body)
		}
	}
}

func TestLargeMistakesGetShortAnswers(t *testing.T) {
	h, long := newHandler(Config{Loopback: true}), strings.Repeat("x", 1<<20)
	for body, text := range map[string]string{
		`{"rules":[],"` + long + `":0}`:                                                "unexpected property",
		`{"rules":[{"kind":"tenant","name":"` + long + `"}]}`:                          "body.rules[0].name",
		`{"rules":"` + long + `"}`:                                                     "body.rules",
		`{"lines":[` + repeat(1<<20, `1`) + `]}`:                                       "required property rules",
		`{"rules":[` + repeat(1<<20, `{"kind":"pause"}`) + `]}`:                        "more",
		`{"rules":[` + repeat(1<<20, `{"kind":"plan","name":"`+long[:6e4]+`"}`) + `]}`: "repeats rule 1",
		`{"rules":[{"kind":"default","limit":"` + long[:6e4] + `"}]}`:                  "limit",
	} {
		got := send(h, apply, body)
		if want(t, body[:30], apply, got, 422, text); got.Body.Len() > 16<<10 {
			t.Errorf("%.50s: the answer has %d bytes", body, got.Body.Len())
		}
	}
	want(t, "empty", apply, send(h, apply, ""), 400, "")
	want(t, "cut off", apply, send(h, apply, `{"rules":[`+repeat(1<<20, `{}`)), 400, "unexpected end")
}

// Padding takes a body past the size at which it is checked in pieces, which must change no verdict.
func FuzzLargeBodiesAreJudgedLikeSmallOnes(f *testing.F) {
	for _, seed := range []string{
		`"rules":[{"kind":"tenant","name":"a","limit":"1/s","plan":null}],"lines":null,"Dry_Run":true`,
		`"rules":null`, `"rules":[null]`, `"rules":[{}]`, `"prune":true`, `"rules":[],"prune":1`, `"rules":[],"x":null`, `"rules":{}`,
	} {
		f.Add(seed)
	}
	padding := strings.Repeat(" ", maxBody)
	f.Fuzz(func(t *testing.T, members string) {
		small, large := "{"+members+"}", "{"+padding+members+"}"
		// Of a key that is repeated, huma sees only the last value.
		seen := map[string]bool{}
		for key := range gjson.Parse(small).ForEach {
			if seen[strings.ToLower(key.Str)] {
				return
			}
			seen[strings.ToLower(key.Str)] = true
		}
		var got [2]int
		for i, body := range []string{small, large} {
			got[i] = send(newHandler(Config{Loopback: true}), apply, body).Code
		}
		if got[0] != got[1] || got[1] >= 500 {
			t.Errorf("%s: got %d, and %d when it is large", small, got[0], got[1])
		}
	})
}

func BenchmarkRefuseTenMegabytes(b *testing.B) {
	h, body := newHandler(Config{Loopback: true}), `{"rules":[`+repeat(10<<20, `{}`)+`]}`
	b.ReportAllocs()
	for b.Loop() {
		b.ReportMetric(float64(send(h, apply, body).Body.Len()), "answer-B")
	}
}
