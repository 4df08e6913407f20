// Package subject turns a tenant's name into one NATS subject token, and back.
package subject

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// emptyToken stands for the empty name, since a subject may not have an empty token.
const emptyToken = "%"

// Token returns a token that is never empty, holds no separator, wildcard or space, and differs
// for different tenants. Letters, digits, '-', '_' and ':' stay; every other byte becomes %XX.
// The token is at most three times as long as the name.
func Token(tenant string) string {
	if tenant == "" {
		return emptyToken
	}
	if !strings.ContainsFunc(tenant, needsEscape) {
		return tenant
	}
	var token strings.Builder
	for tenant != "" {
		r, size := utf8.DecodeRuneInString(tenant)
		if needsEscape(r) {
			for _, b := range []byte(tenant[:size]) {
				fmt.Fprintf(&token, "%%%02X", b)
			}
		} else {
			token.WriteRune(r)
		}
		tenant = tenant[size:]
	}
	return token.String()
}

// Tenant reverses Token. It refuses a token that is malformed or holds a character that Token escapes.
func Tenant(token string) (string, error) {
	if token == emptyToken {
		return "", nil
	}
	// A letter may be escaped or not: what counts as one grows with Go's Unicode version.
	bare := func(r rune) bool { return r != '%' && r < utf8.RuneSelf && needsEscape(r) }
	tenant, err := url.PathUnescape(token)
	if err != nil || token == "" || strings.ContainsFunc(token, bare) {
		return "", fmt.Errorf("subject token %q does not encode a tenant", token)
	}
	return tenant, nil
}

func needsEscape(r rune) bool {
	return !unicode.IsLetter(r) && (r < '0' || r > '9') && r != '-' && r != '_' && r != ':'
}
