package extract

import (
	"strings"
	"testing"
)

func TestClass(t *testing.T) {
	for _, c := range []struct{ rule, body, want, problem string }{
		{"", `{"c":"otp"}`, "", ""},
		{"json:c", `{"c":" otp "}`, "otp", ""},
		{"json:c", `{}`, "", ""},
		{"json:c + subject:3", `{"c":"otp"}`, "otp:sms", ""},
		{"json:c + subject:3", `{}`, ":sms", ""},
		{"json:c + subject:9", `{}`, "", ""},
		{"cel:'campaign-' + string(json.c)", `{"c":42}`, "campaign-42", ""},
		{"cel:'campaign-' + string(json.c)", `{}`, "", ""},
		{"json:c", `{"c":"a\u0000b"}`, "", "class name contains NUL"},
		{"json:c", "{\"c\":\"\xff\"}", "", "class name is not UTF-8"},
		{"json:c", `{"c":"` + strings.Repeat("x", 257) + `"}`, "", "class name has 257 bytes, more than 256"},
	} {
		r, err := Rules{}.WithClass(c.rule)
		if m := applied(r, "acme", c.body); err != nil || r.Classifies() != (c.rule != "") || m.Tenant != "acme" || m.Class != c.want || m.Problem != c.problem {
			t.Errorf("%q on %.40q: class %q of %q, problem %q, %v", c.rule, c.body, m.Class, m.Tenant, m.Problem, err)
		}
	}
	if r, _ := (Rules{}).WithClass("subject:1+key"); !r.ReadsSubject() || !r.ReadsKey() {
		t.Error("a class rule hides what it reads")
	}
}
