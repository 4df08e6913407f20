package sinks

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

const (
	excerptRunes = 200
	// Text shorter than this is not hidden, since it would match ordinary words.
	shortestSecret, shortestSecretPart = 4, 6
)

// cleanError shows sanitised text in place of its cause's.
type cleanError struct {
	text  string
	cause error
}

func (e *cleanError) Error() string { return e.text }
func (e *cleanError) Unwrap() error { return e.cause }

// sanitise makes a server's text fit for a log: one short printable line, without what it echoes of req.
func sanitise(text string, req *http.Request) string {
	if text == "" {
		return ""
	}
	var pairs []string
	for _, secret := range secretsOf(req) {
		pairs = append(pairs, secret, "***")
	}
	text = strings.NewReplacer(pairs...).Replace(text)
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	runes := []rune(strings.Join(words, " "))
	if len(runes) > excerptRunes {
		return string(runes[:excerptRunes]) + "…"
	}
	return string(runes)
}

// secretsOf lists the text of req that may be secret, whole and in parts, longest first.
func secretsOf(req *http.Request) []string {
	query, _ := url.QueryUnescape(req.URL.RawQuery)
	values := []string{req.URL.Path, req.URL.RawPath, req.URL.RawQuery, query, req.URL.User.Username()}
	for name, all := range req.Header {
		if !strings.HasPrefix(name, weirPrefix) {
			values = append(values, all...)
		}
	}
	var secrets []string
	if password, _ := req.URL.User.Password(); password != "" {
		secrets = append(secrets, password)
	}
	for _, value := range values {
		if len(value) >= shortestSecret {
			secrets = append(secrets, value)
		}
		for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune("/&=;, ", r) }) {
			if len(part) >= shortestSecretPart {
				secrets = append(secrets, part)
			}
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}
