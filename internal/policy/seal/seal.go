// Package seal encrypts the secrets of rules with AES-256-GCM.
//
// A sealed value is "weir-sealed:", the key's ID, ":", and nonce, ciphertext and tag in base64. After
// a URL come a space and its redacted form, so that a command can show it without the key. A value
// opens only in the rule and field that it was sealed for.
package seal

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/policy"
)

const (
	keyBytes = 32
	maxKeys  = 16
)

// Keys all open, and the first seals. With none, nothing is changed.
type Keys []key

type key struct {
	id   string
	aead cipher.AEAD
}

// Parse reads keys of 32 bytes, each in base64 or hex. An error does not repeat them.
func Parse(texts []string) (Keys, error) {
	if len(texts) > maxKeys {
		return nil, fmt.Errorf("it lists more than %d keys", maxKeys)
	}
	var keys Keys
	for i, text := range texts {
		raw, err := hex.DecodeString(text)
		if err != nil {
			raw, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(text, "=")))
		}
		if err != nil || len(raw) != keyBytes {
			return nil, fmt.Errorf("key %d is not %d bytes in base64 or hex, as `openssl rand -base64 32` makes them", i+1, keyBytes)
		}
		block, err := aes.NewCipher(raw)
		if err != nil {
			return nil, err
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, err
		}
		sum := sha256.Sum256(append([]byte("weir key id "), raw...))
		keys = append(keys, key{hex.EncodeToString(sum[:6]), aead})
	}
	return keys, nil
}

// IDs name the keys, and tell nothing of them.
func (ks Keys) IDs() (ids []string) {
	for _, k := range ks {
		ids = append(ids, k.id)
	}
	return ids
}

// None is the source of keys for a pool that has none.
func None() Keys { return nil }

// Only returns the keys whose IDs are wanted.
func (ks Keys) Only(wanted func(id string) bool) Keys {
	return slices.DeleteFunc(slices.Clone(ks), func(k key) bool { return !wanted(k.id) })
}

// KeyOf returns the ID of the key that opens a value, or "" if it is not sealed.
func KeyOf(value string) string {
	id, _ := split(value)
	return id
}

func split(value string) (id, data string) {
	if rest, sealed := strings.CutPrefix(value, policy.SealedPrefix); sealed {
		rest, _, _ = strings.Cut(rest, " ")
		id, data, _ = strings.Cut(rest, ":")
	}
	return id, data
}

// place is unambiguous, since a name cannot hold NUL.
func place(rule policy.Key, field string) []byte {
	return fmt.Appendf(nil, "%s\x00%s\x00%s\x00%s", rule.Kind, rule.Name, rule.Class, field)
}

// Seal encrypts the rule's secrets with the first key. It leaves those that have that key already, or that none opens.
func (ks Keys) Seal(rule policy.Key, s policy.Settings) policy.Settings {
	if len(ks) == 0 {
		return s
	}
	return s.MapSecrets(func(field, value string) string {
		plain := ks.open(rule, field, value)
		if KeyOf(value) == ks[0].id || policy.IsSealed(plain) {
			return value
		}
		sealed := policy.SealedPrefix + ks[0].id + ":" + base64.RawURLEncoding.EncodeToString(ks[0].aead.Seal(nil, nil, []byte(plain), place(rule, field)))
		if field == policy.URLField {
			sealed += " " + policy.RedactURL(plain)
		}
		return sealed
	})
}

// Open decrypts the rule's secrets. Those that no key opens stay sealed.
func (ks Keys) Open(rule policy.Key, s policy.Settings) policy.Settings {
	if len(ks) == 0 || !s.Sealed() {
		return s
	}
	return s.MapSecrets(func(field, value string) string { return ks.open(rule, field, value) })
}

func (ks Keys) open(rule policy.Key, field, value string) string {
	id, text := split(value)
	i := slices.IndexFunc(ks, func(k key) bool { return k.id == id })
	data, err := base64.RawURLEncoding.DecodeString(text)
	if i < 0 || err != nil {
		return value
	}
	plain, err := ks[i].aead.Open(nil, nil, data, place(rule, field))
	if err != nil {
		return value
	}
	return string(plain)
}

// Keep gives those secrets of s that are in stored the form that they have there, so that giving a
// secret again changes nothing.
func (ks Keys) Keep(rule policy.Key, s, stored policy.Settings) policy.Settings {
	if len(ks) == 0 || !stored.Sealed() {
		return s
	}
	forms := map[[2]string]string{}
	stored.MapSecrets(func(field, value string) string {
		forms[[2]string{field, ks.open(rule, field, value)}] = value
		return value
	})
	return s.MapSecrets(func(field, value string) string { return cmp.Or(forms[[2]string{field, value}], value) })
}

// OpenAll decrypts the rules in place, and says which have secrets that no key opens. Expired rules do not matter.
func (ks Keys) OpenAll(rules []policy.Rule, now time.Time) error {
	var closed []policy.Key
	for i := range rules {
		r := &rules[i]
		if r.Settings = ks.Open(r.Key, r.Settings); r.Settings.Sealed() && (!r.Temporary || r.ExpiresAt.After(now)) {
			closed = append(closed, r.Key)
		}
	}
	if len(closed) == 0 {
		return nil
	}
	which := string(closed[0].Kind)
	if closed[0].Name != "" {
		which += fmt.Sprintf(" %q", closed[0].Name)
	}
	if closed[0].Class != "" {
		which += fmt.Sprintf(", class %q", closed[0].Class)
	}
	if len(closed) > 1 {
		which += fmt.Sprintf(" and %d more", len(closed)-1)
	}
	return fmt.Errorf("no key in WEIR_SECRETS_KEY decrypts the secrets of %s: add the key that they were stored with", which)
}
