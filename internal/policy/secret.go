package policy

import (
	"maps"
	"slices"
	"strings"
)

// SealedPrefix starts an encrypted value: see package seal. A command that lacks the key carries such
// a value through an edit unchanged. No URL or signing secret can start so.
const SealedPrefix = "weir-sealed:"

// IsSealed reports whether the value is encrypted.
func IsSealed(value string) bool { return strings.HasPrefix(value, SealedPrefix) }

// URLField is the field that MapSecrets names for the URL.
const URLField = "url"

// MapSecrets returns s with each secret replaced by what change makes of it. Those are the signing
// secrets, the values of headers, and a URL that has credentials or a query.
func (s Settings) MapSecrets(change func(field, value string) string) Settings {
	if s.URL != nil && RedactURL(*s.URL) != *s.URL {
		s.URL = new(change(URLField, *s.URL))
	}
	s.Secrets, s.Headers = slices.Clone(s.Secrets), maps.Clone(s.Headers)
	for i, secret := range s.Secrets {
		s.Secrets[i] = change("secrets", secret)
	}
	for name, value := range s.Headers {
		s.Headers[name] = change("header "+name, value)
	}
	return s
}

// SecretValues lists what MapSecrets would change.
func (s Settings) SecretValues() (values []string) {
	s.MapSecrets(func(_, value string) string {
		values = append(values, value)
		return value
	})
	return values
}

// Sealed reports whether any of the secrets is encrypted.
func (s Settings) Sealed() bool { return slices.ContainsFunc(s.SecretValues(), IsSealed) }
