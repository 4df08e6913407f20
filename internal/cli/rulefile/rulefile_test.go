package rulefile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/throttle"
)

var (
	now     = time.Date(2030, 1, 30, 22, 0, 0, 0, time.UTC)
	formats = []Format{CSV, YAML, JSON}
	tenPerS = &throttle.Limits{{Count: 10, Period: time.Second}}
)

const secret = "whsec_aHVudGVyMmh1bnRlcjJodW50ZXIy"

func read(t testing.TB, f Format, text string) []policy.Rule {
	t.Helper()
	file, err := Read(strings.NewReader(text), f, now)
	if err != nil {
		t.Fatalf("%s %.300q: %v", f, text, err)
	}
	return file.Rules
}

func written(t testing.TB, f Format, rules []policy.Rule) string {
	t.Helper()
	var b bytes.Buffer
	if err := Write(&b, f, rules); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func equal(a, b []policy.Rule) bool {
	return slices.EqualFunc(a, b, func(a, b policy.Rule) bool {
		return a.Key == b.Key && a.ExpiresAt.Equal(b.ExpiresAt) && a.Settings.Equal(b.Settings)
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []policy.Rule{
		{Key: policy.Key{Kind: policy.Tenant, Name: "007"}, Settings: policy.Settings{Limit: tenPerS, Concurrency: new(16), Shadow: new(true)}},
		{Key: policy.Key{Kind: policy.Pattern, Name: "*:ü", Temporary: true}, Settings: policy.Settings{Limit: tenPerS}, ExpiresAt: now.Add(2 * time.Hour)},
	}
	const clean = "tenant,limit,concurrency,shadow,expires\n007,10/s,16,true,\n*:ü,10/s,,,2h\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	files := map[Format][]string{
		CSV: {
			clean, utf16, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
			"sep=;\n" + strings.ReplaceAll(clean, ",", ";"),
			"Limits, by \"tenant;;\n;;\n; Tenant ;LIMIT;;Concurrency;Shadow;Expires At;Notes\n\n;'007; 10 per second;;16,0;YES;;x\n;;;\n;*:ü;10/s;;;;2030-01-31",
			"expires,name,limit,shadow,concurrency\n, \"007\",10/s,1,16.0\n2030-01-31 01:00+01:00,*:ü,10/s\n",
			strings.Replace(clean, "2h", "31 Jan 2030", 1),
		},
		YAML: {"- {tenant: 007, limit: &l 10/s, concurrency: 16, shadow: yes, plan: ~}\n-\n---\n- tenant: '*:ü'\n  Limit: *l\n  expires: 2030-01-31\n"},
		JSON: {"\n " + `[{"tenant":"007","limit":"10/s","concurrency":"16","shadow":true,"plan":null},{"tenant":"*:\u00fc","limit":"10/s","expires":"2h"}]`},
	}
	for f, texts := range files {
		for _, text := range texts {
			if got := read(t, f, text); !equal(got, want) {
				t.Errorf("%q read as\n%s", text, written(t, JSON, got))
			}
		}
	}
}

func TestKinds(t *testing.T) {
	var got []string
	for _, r := range read(t, CSV, "kind,tenant,plan,limit\n,*,,1/s\n,a*,,1/s\nTenant,a*,,1/s\npattern,*,,1/s\nplan,,gold,1/s\nplan,free,,1/s\ndefault,,free,\ncap,,,1/s") {
		got = append(got, string(r.Kind)+" "+r.Name)
	}
	if want := "tenant *|pattern a*|tenant a*|pattern *|plan gold|plan free|default |cap "; strings.Join(got, "|") != want {
		t.Errorf("got %q", got)
	}
}

func TestRefusals(t *testing.T) {
	bomb := "- note: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("- {tenant: t%d, secrets: &a%d [*a%d, *a%d]}\n", i, i+1, i, i)
	}
	for _, c := range []struct {
		format     Format
		text, want string
	}{
		{CSV, " \n", "empty"},
		{CSV, "acme,10/s\n", "no header row"},
		{CSV, "title\ntenant,limt\na,1/s", `line 2: "limt" is not one of`},
		{CSV, "tenant,name\n", "tenant is given twice"},
		{CSV, "title\ntenant,limit\na,1/s\n\na,2/s", "line 5: repeats the tenant of line 3"},
		{CSV, "tenant,limit\na,1,000/s", "line 2: cell 3 is under no heading"},
		{CSV, "tenant,limit\n\"a,1/s\nb,1/s", "line 2: extraneous or missing"},
		{CSV, "tenant,limit\nM\xfcller,1/s", "line 2 is not UTF-8"},
		{CSV, "tenant,limit\n1.23457E+15,1/s", "rounded"},
		{CSV, "tenant,limit\na", "sets nothing"},
		{CSV, "tenant,weight\nTotal,9", "totals"},
		{CSV, "tenant,weight,shadow\na,0,maybe", `shadow "maybe" is not yes or no; weight is 0`},
		{CSV, "tenant,weight,expires\na,1,01/02/2030", "year first"},
		{CSV, "tenant,max_attempts,ttl\na,many,2", `or unlimited; ttl "2" has no unit`},
		{CSV, "kind,tenant\npause,a", `kind "pause"`},
		{CSV, "tenant,limit\na," + secret, "order of the columns"},
		{CSV, "tenant,secrets\na," + secret + "!", "signing secret 1"},
		{CSV, strings.Repeat("x", MaxBytes+1), "larger than 32 MiB"},
		{CSV, "tenant,limit\n" + strings.Repeat(",", 1<<17), "longer than 64 KiB"},
		{CSV, "tenant,limit\n" + strings.Repeat("a,b,c\n", MaxRows+1), "more than 250000 rows"},
		{YAML, "acme: 10/s", "not a list"},
		{YAML, "- tenant: *:sms", "quotes"},
		{YAML, "- &a {tenant: a, weight: 1}\n- {<<: *a}", "line 2: << is not supported"},
		{YAML, bomb, "60 rows are wrong"},
		{YAML, "[" + strings.Repeat("a,", maxYAMLMarks) + "]", "values"},
		{YAML, strings.Repeat("[", 100_000), "depth"},
		{JSON, strings.Repeat("[", 100_000), "depth"},
		{JSON, "[\n{},\n]", "line 3: invalid character"},
		{JSON, "\n\n[{},\n" + `{"tenant":"a","weight":1,"weight":2}]`, "line 4: weight is given twice"},
		{JSON, `[{"tenant":"a","limit":["1/s"]}]`, "limit takes one value"},
		{"xml", "<a/>", "unknown format"},
	} {
		file, err := Read(strings.NewReader(c.text), c.format, now)
		if file.Rules != nil || err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret[6:20]) {
			t.Errorf("%.60q: want %q, got %v", c.text, c.want, err)
		}
	}
}

func TestOnlyTheFirstErrorsAreShown(t *testing.T) {
	_, err := Read(strings.NewReader("tenant,limit\n"+strings.Repeat("a,fast\n", 25)), CSV, now)
	wrong, ok := errors.AsType[*RowErrors](err)
	if !ok || wrong.Count != 25 || len(wrong.Rows) != 20 || wrong.Rows[19].Line != 21 || !strings.HasSuffix(err.Error(), "and 5 more") {
		t.Fatal(err)
	}
}

func TestFloodsOfMistakesGetShortErrors(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for i, c := range []struct {
		format     Format
		text, want string
	}{
		{JSON, "[" + strings.Repeat(`{},`, MaxRows) + "7]", "1 row is wrong"},
		{JSON, "[" + strings.Repeat(`7,`, MaxRows) + "7]", "line 1: a row is an object"},
		{CSV, "tenant,limit\n" + strings.Repeat("a\n", 1000), `line 21: "a" sets nothing`},
		{YAML, strings.Repeat("- {}\n", 2<<20), "split it"},
		{JSON, `[{"` + long + `":1}]`, "line 1"},
		{YAML, "- {tenant: *" + long + "}", "unknown anchor"},
	} {
		_, err := Read(strings.NewReader(c.text), c.format, now)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || len(text) > 8<<10 {
			t.Errorf("case %d: got %d bytes: %.200s", i, len(text), text)
		}
	}
}

func TestExportLeavesOutSecrets(t *testing.T) {
	stored := read(t, YAML, "- {tenant: a, limit: 1/s, plan: p, concurrency: 2, weight: 3, max_backlog: 0, max_age: 90s, overflow: Drop, "+
		"Max Attempts: Unlimited, max-backoff: 15 min, pause_after: 5d, TTL: 0, Time Zone: europe/ljubljana, hours: 'mon-fri 9-17, sat 9-12', "+
		"adaptive: no, shadow: on, url: 'https://u:hunter2@h/p?k=hunter2', expires: 1.5s, secrets: ["+secret+"]}")
	for _, f := range formats {
		text := written(t, f, append(stored, policy.Rule{Key: policy.Key{Kind: policy.Pause}}))
		if strings.Contains(text, "hunter2") || strings.Contains(text, secret[6:]) {
			t.Errorf("exported %s", text)
		}
		got := read(t, f, text)
		got[0].Settings = got[0].Settings.WithSecretsOf(stored[0].Settings)
		if !equal(got, stored) || len(got[0].Settings.Secrets) != 1 || len(read(t, f, written(t, f, nil))) != 0 {
			t.Errorf("%s came back as %s", text, written(t, f, got))
		}
	}
}

func TestExportHasLaterColumnsOnlyIfTheyAreUsed(t *testing.T) {
	const first = "kind,tenant,limit,plan,concurrency,weight,max_backlog,max_age,overflow,adaptive,shadow,url,expires"
	for file, want := range map[string]string{
		"tenant,limit,ttl\na,1/s,":           first + "\ntenant,a,1/s,,,,,,,,,,\n",
		"tenant,limit,ttl\na,1/s,\nb,,120 s": first + ",ttl\ntenant,a,1/s,,,,,,,,,,,\ntenant,b,,,,,,,,,,,,2m\n",
	} {
		if got := written(t, CSV, read(t, CSV, file)); got != want {
			t.Errorf("%q was exported as %q", file, got)
		}
	}
}

func TestExportedNamesStayTextInASpreadsheet(t *testing.T) {
	for name, want := range map[string]string{
		"acme": "acme", "=1+1": "'=1+1", "@a": "'@a", "-1": "'-1", "007": "'007", " a": "' a", "TRUE": "'TRUE", "Mar-1": "'Mar-1",
		"a;=1": `'"a\x3b=1"`, "a\t=1": `'"a\t=1"`,
	} {
		records, err := csv.NewReader(strings.NewReader(written(t, CSV, []policy.Rule{{Key: policy.Key{Kind: policy.Tenant, Name: name}}}))).ReadAll()
		if err != nil || records[1][colTenant] != want {
			t.Errorf("%q: %q, %v", name, records, err)
		}
	}
}

func FuzzNamesComeBack(f *testing.F) {
	for _, name := range []string{"=1+1", "007", " a", "a ", " ", "'a", `"a"`, `'"a"`, "a\r\nb", "a;b,c", "null", "~", "a*", "1E+15", "\u0085\ufeff\x7f😀", "#x: y"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if message.CheckTenant(name) != nil {
			return
		}
		want := []policy.Rule{{Key: policy.Key{Kind: policy.Tenant, Name: name}, Settings: policy.Settings{Plan: &name}}, {Key: policy.Key{Kind: policy.Plan, Name: name}}}
		for _, format := range formats {
			if text := written(t, format, want); !equal(read(t, format, text), want) {
				t.Fatalf("%q changed through %s", name, text)
			}
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add("sep=;\nkind;tenant;limit;expires\nplan;a;1/s;2h")
	f.Add("tenant,max_attempts,ttl\na,unlimited,2m\nb,3,0")
	f.Add(`[{"tenant": "a", "max_age": "1h", "url": "http://h/p"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range formats {
			if file, err := Read(strings.NewReader(text), format, now); err == nil {
				if once := written(t, format, file.Rules); written(t, format, read(t, format, once)) != once {
					t.Fatalf("%q changes on a second export", once)
				}
			}
		}
	})
}

func TestFormatOf(t *testing.T) {
	for name, want := range map[string]Format{"a.b/Limits.CSV": CSV, ".yml": YAML, "json": JSON, "a.tsv": CSV, "a.xlsx": "", "": ""} {
		if got, err := FormatOf(name); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: %q, %v", name, got, err)
		}
	}
}

func BenchmarkRead100000Rows(b *testing.B) {
	rules := make([]policy.Rule, 100_000)
	for i := range rules {
		rules[i] = policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: fmt.Sprint("tenant-", i)}, Settings: policy.Settings{Limit: tenPerS, Concurrency: new(4)}}
	}
	for _, f := range formats {
		b.Run(string(f), func(b *testing.B) {
			text := written(b, f, rules)
			for b.Loop() {
				read(b, f, text)
			}
		})
	}
}
