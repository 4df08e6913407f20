package policy

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// pattern is a name split at its stars.
type pattern struct {
	name     string
	parts    []string
	literals int
}

func compile(name string) pattern {
	parts := strings.Split(name, "*")
	return pattern{name: name, parts: parts, literals: utf8.RuneCountInString(name) - (len(parts) - 1)}
}

// Matches reports whether a pattern of that name applies to the tenant.
func Matches(name, tenant string) bool { return compile(name).matches(tenant) }

// matches takes the leftmost place for each inner part, which never has to be undone.
func (p pattern) matches(tenant string) bool {
	last := len(p.parts) - 1
	if last == 0 {
		return tenant == p.name
	}
	rest, ok := strings.CutPrefix(tenant, p.parts[0])
	if ok {
		rest, ok = strings.CutSuffix(rest, p.parts[last])
	}
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, p.parts[i])
	}
	return ok
}

func mostSpecificFirst(a, b pattern) int {
	return cmp.Or(cmp.Compare(b.literals, a.literals), cmp.Compare(a.name, b.name))
}
