package sinks

import (
	"net/http"
	"net/url"
	"regexp"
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

var (
	// plainPath is words such as /api/v2/webhooks. A token has digits or capitals among its letters, or is longer.
	plainPath = regexp.MustCompile(`^([/._-]+([A-Za-z][a-z]{0,12}|v?[0-9]{1,2}))*/?$`)
	// openHeader names the headers that hold no secret.
	openHeader = regexp.MustCompile(`^(Weir-.*|Content-(Type|Encoding)|Accept|User-Agent|Webhook-(Id|Timestamp))$`)
)

// secretsOf lists the text of req that may be secret, whole and in parts, longest first.
func secretsOf(req *http.Request) []string {
	query, _ := url.QueryUnescape(req.URL.RawQuery)
	values := []string{req.URL.RawQuery, query, req.URL.User.Username()}
	for name, all := range req.Header {
		if !openHeader.MatchString(name) {
			values = append(values, all...)
		}
	}
	var secrets []string
	if password, _ := req.URL.User.Password(); password != "" {
		secrets = append(secrets, password)
	}
	for _, value := range values {
		secrets = append(secrets, piecesOf(value)...)
	}
	for _, piece := range slices.Concat(piecesOf(req.URL.Path), piecesOf(req.URL.RawPath)) {
		if !plainPath.MatchString("/" + piece) {
			secrets = append(secrets, piece)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}

// piecesOf returns value and its parts, as far as they are long enough to be recognised.
func piecesOf(value string) (pieces []string) {
	if len(value) >= shortestSecret {
		pieces = append(pieces, value)
	}
	for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune("/&=;, ", r) }) {
		if len(part) >= shortestSecretPart && part != "Bearer" {
			pieces = append(pieces, part)
		}
	}
	return pieces
}
