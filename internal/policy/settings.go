package policy

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// Placeholder stands for a secret in redacted settings. Check refuses to store it.
const Placeholder = "REDACTED"

// Merge returns s with every field that over sets replaced.
func (s Settings) Merge(over Settings) Settings {
	merged := Settings{
		Limit:         cmp.Or(over.Limit, s.Limit),
		Plan:          cmp.Or(over.Plan, s.Plan),
		Concurrency:   cmp.Or(over.Concurrency, s.Concurrency),
		Weight:        cmp.Or(over.Weight, s.Weight),
		MaxBacklog:    cmp.Or(over.MaxBacklog, s.MaxBacklog),
		MaxAgeSeconds: cmp.Or(over.MaxAgeSeconds, s.MaxAgeSeconds),
		Overflow:      cmp.Or(over.Overflow, s.Overflow),
		Adaptive:      cmp.Or(over.Adaptive, s.Adaptive),
		Shadow:        cmp.Or(over.Shadow, s.Shadow),
		URL:           cmp.Or(over.URL, s.URL),
		Secrets:       s.Secrets,
		Headers:       s.Headers,

		MaxAttempts:       cmp.Or(over.MaxAttempts, s.MaxAttempts),
		MaxBackoffSeconds: cmp.Or(over.MaxBackoffSeconds, s.MaxBackoffSeconds),
		PauseAfterSeconds: cmp.Or(over.PauseAfterSeconds, s.PauseAfterSeconds),
		TTLSeconds:        cmp.Or(over.TTLSeconds, s.TTLSeconds),
		Timezone:          cmp.Or(over.Timezone, s.Timezone),
		Hours:             cmp.Or(over.Hours, s.Hours),

		Priority: cmp.Or(over.Priority, s.Priority),
	}
	if len(over.Secrets) > 0 {
		merged.Secrets = over.Secrets
	}
	if len(over.Headers) > 0 {
		merged.Headers = over.Headers
	}
	return merged
}

// Equal reports whether both set the same fields to the same values.
func (s Settings) Equal(o Settings) bool {
	return (s.Limit == o.Limit || s.Limit != nil && o.Limit != nil && s.Limit.String() == o.Limit.String()) &&
		same(s.Plan, o.Plan) && same(s.Concurrency, o.Concurrency) && same(s.Weight, o.Weight) &&
		same(s.MaxBacklog, o.MaxBacklog) && same(s.MaxAgeSeconds, o.MaxAgeSeconds) &&
		same(s.Overflow, o.Overflow) && same(s.Adaptive, o.Adaptive) && same(s.Shadow, o.Shadow) && same(s.Priority, o.Priority) &&
		same(s.MaxAttempts, o.MaxAttempts) && same(s.MaxBackoffSeconds, o.MaxBackoffSeconds) &&
		same(s.PauseAfterSeconds, o.PauseAfterSeconds) && same(s.TTLSeconds, o.TTLSeconds) &&
		same(s.Timezone, o.Timezone) && same(s.Hours, o.Hours) &&
		same(s.URL, o.URL) && slices.Equal(s.Secrets, o.Secrets) && maps.Equal(s.Headers, o.Headers)
}

func same[T comparable](a, b *T) bool {
	return a == b || a != nil && b != nil && *a == *b
}

// Redacted returns s as it may be shown: Placeholder replaces each signing secret, each header's
// value, and the credentials and query of the URL.
func (s Settings) Redacted() Settings {
	return s.MapSecrets(func(field, value string) string {
		if field == URLField {
			return RedactURL(value)
		}
		return Placeholder
	})
}

// WithSecretsOf undoes Redacted for settings that were shown, edited and handed back: secrets and
// headers that are absent or placeholders, and a URL that is the stored one redacted, come from stored.
func (s Settings) WithSecretsOf(stored Settings) Settings {
	shown := stored.Redacted()
	if len(s.Secrets) == 0 || slices.Equal(s.Secrets, shown.Secrets) {
		s.Secrets = stored.Secrets
	}
	if same(s.URL, shown.URL) {
		s.URL = stored.URL
	}
	if len(s.Headers) == 0 {
		s.Headers = stored.Headers
		return s
	}
	s.Headers = tidyHeaders(s.Headers)
	for name, value := range s.Headers {
		if value == Placeholder {
			s.Headers[name] = cmp.Or(stored.Headers[name], Placeholder)
		}
	}
	return s
}

// RedactURL replaces a URL's credentials and query with Placeholder.
func RedactURL(text string) string {
	if IsSealed(text) {
		_, shown, _ := strings.Cut(text, " ")
		return cmp.Or(shown, Placeholder)
	}
	u, err := url.Parse(text)
	if err != nil {
		return Placeholder
	}
	if u.User == nil && u.RawQuery == "" {
		return text
	}
	if u.User != nil {
		u.User = url.User(Placeholder)
	}
	if u.RawQuery != "" {
		u.RawQuery = Placeholder
	}
	return u.String()
}
