package sinks

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	maxRetryAfter = time.Hour
	excerptRunes  = 200
	// Text shorter than this is not hidden, since it would match ordinary words.
	shortestSecret, shortestSecretPart = 4, 6
)

// responseOutcome reads the start of the body, which also frees the connection for reuse.
// Only the status decides, so a body that fails or never ends changes nothing.
func responseOutcome(req *http.Request, resp *http.Response) error {
	var body []byte
	// After 101 the body is the bare connection, and reading it would ignore the context.
	if resp.StatusCode != http.StatusSwitchingProtocols {
		body, _ = io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	}
	if resp.StatusCode/100 == 2 {
		return nil
	}
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	if resp.StatusCode/100 == 3 {
		text += " (redirects are not followed)"
	}
	if excerpt := sanitise(string(body), req); excerpt != "" {
		text += ": " + excerpt
	}
	err := errors.New(text)
	switch resp.StatusCode {
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable:
		return &BusyError{Err: err, RetryAfter: retryAfter(resp.Header.Get("Retry-After"), time.Now())}
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType,
		http.StatusUnprocessableEntity:
		return rejected(err)
	}
	return err
}

// retryAfter reads seconds or a date. What is past or unreadable is zero, which leaves the wait to backoff.
func retryAfter(value string, now time.Time) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	if strings.Trim(value, "0123456789.") != "" {
		return 0
	}
	seconds, _ := strconv.ParseFloat(value, 64) // zero if malformed, infinite if too large
	return time.Duration(min(math.Ceil(seconds), maxRetryAfter.Seconds())) * time.Second
}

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
