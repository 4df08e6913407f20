package sinks

import (
	"fmt"
	"regexp"
	"strings"
)

// Headers that sinks add.
const (
	headerIdempotencyKey = "Idempotency-Key"
	headerTenant         = "Weir-Tenant"
	headerClass          = "Weir-Class"
	weirPrefix           = "Weir-"
	// inertPrefix goes before the name of a message's header that a broker or a reader would act on.
	inertPrefix = "Weir-Original-"
)

var tenantPlaceholder = regexp.MustCompile(`(?i)\{\s*tenant\s*\}`)

// template is a name cut at each {tenant}.
type template []string

func parseTemplate(text string) template {
	return tenantPlaceholder.Split(strings.TrimSpace(text), -1)
}

func (t template) fill(escapedTenant string) string { return strings.Join(t, escapedTenant) }

// escapeBytes writes each byte that keep refuses as mark and two hex digits.
// The result is reversible if keep refuses mark.
func escapeBytes(s string, mark byte, keep func(byte) bool) string {
	plain := 0
	for plain < len(s) && keep(s[plain]) {
		plain++
	}
	if plain == len(s) {
		return s
	}
	out := []byte(s[:plain])
	for _, b := range []byte(s[plain:]) {
		if keep(b) {
			out = append(out, b)
		} else {
			out = fmt.Appendf(out, "%c%02X", mark, b)
		}
	}
	return string(out)
}

// percentEncode makes any bytes a header value that HTTP and NATS carry unchanged.
func percentEncode(s string) string {
	return escapeBytes(s, '%', func(b byte) bool { return b > ' ' && b <= '~' && b != '%' })
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
