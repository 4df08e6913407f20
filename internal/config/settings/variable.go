package settings

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/throttle"
)

// variable is one environment variable. Its tags can give a default, a range, the keywords that it
// must be oneof, and words for zero. A secret one is never shown, and also has a _FILE form.
type variable[T any] struct {
	entry
	value T
}

// entry is the part of a variable that is the same for every type.
type entry struct {
	name string
	tags reflect.StructTag
	// text and file are what was given for the variable and for its _FILE form.
	text, file string
	// err is why text has no value.
	err error
}

func (v *entry) describe() *entry { return v }
func (v *entry) secret() bool     { return v.tags.Get("secret") != "" }
func (v *entry) given() bool      { return v.text != "" || v.file != "" }

func (v *entry) note(text, file string) {
	if v.text = unquote(text); v.secret() {
		v.file = unquote(file)
	}
}

// quoted puts the text before cause, unless it is or may hold a secret.
func (v *entry) quoted(cause string) string {
	if v.secret() || strings.Contains(v.text, "@") {
		return cause
	}
	return fmt.Sprintf("(%.60q) %s", v.text, cause)
}

// Decode is for envconfig, which would stop at an error and print the value. So the error is kept.
// A wrong value reads as the default, and so does an empty one.
func (v *variable[T]) Decode(text string) error {
	if v.value, v.err = v.parse(cmp.Or(unquote(text), v.tags.Get("default"))); v.err != nil {
		v.value, _ = v.parse(v.tags.Get("default"))
	}
	return nil
}

func (v *variable[T]) set(text, file string) {
	v.note(text, file)
	_ = v.Decode(text)
}

func (v *variable[T]) store(into reflect.Value) {
	if into.Kind() == reflect.String {
		into.SetString(v.text)
	} else {
		into.Set(reflect.ValueOf(v.value))
	}
}

func (v *variable[T]) parse(text string) (value T, err error) {
	if text == "" || slices.Contains(strings.Split(v.tags.Get("zero"), ", "), strings.ToLower(text)) {
		return value, nil
	}
	if words := v.tags.Get("oneof"); words != "" {
		text = strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(text))
		if !slices.Contains(strings.Split(words, ", "), text) {
			return value, errors.New("is not one of " + words)
		}
	}
	switch p := any(&value).(type) {
	case *string:
		*p = text
	case *bool:
		*p, err = units.Bool(text)
	case *int:
		var n int64
		n, err = ranged(text, v.tags, units.Int)
		*p = int(n)
	case *int64:
		*p, err = ranged(text, v.tags, units.Bytes)
	case *time.Duration:
		*p, err = ranged(text, v.tags, units.Duration)
	case *[]string:
		*p = splitList(text, isSeparator)
	case *map[string]string:
		*p, err = splitPairs(text)
	case *throttle.Limits:
		if *p, err = throttle.Parse(text); err != nil {
			err = fmt.Errorf("is wrong: %w", err)
		}
	}
	return value, err
}

func ranged[T ~int64](text string, tags reflect.StructTag, parse func(string) (T, error)) (T, error) {
	from, to, _ := strings.Cut(tags.Get("range"), " to ")
	low, _ := parse(from)
	high, _ := parse(to)
	n, err := parse(text)
	if err == nil && (n < low || n > high) {
		err = errors.New("is not from " + tags.Get("range"))
	}
	return n, err
}

// unquote drops the spaces around a value, and the quotes that docker's --env-file leaves on it.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	for _, quote := range []string{`"`, `'`} {
		if len(text) >= 2 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			if inner := text[1 : len(text)-1]; !strings.Contains(inner, quote) || strings.HasPrefix(inner, "{") {
				return strings.TrimSpace(inner)
			}
		}
	}
	return text
}

// splitList drops empty items and repeats.
func splitList(text string, isSeparator func(rune) bool) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(text, isSeparator) {
		if item = unquote(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

func isSeparator(c rune) bool      { return c == ',' || c == ';' || unicode.IsSpace(c) }
func isCommaOrNewline(c rune) bool { return c == ',' || c == '\n' }

var pairStart = regexp.MustCompile(`(?:^|[,;\s])[,;\s]*([A-Za-z][\w.-]*)[ \t]*=`)

// splitPairs reads name=value entries. A separator ends a value only where a name and = follow.
func splitPairs(text string) (map[string]string, error) {
	starts := pairStart.FindAllStringSubmatchIndex(text, -1)
	if starts == nil || starts[0][0] != 0 {
		return nil, errors.New("is not a list of name=value")
	}
	found := map[string]string{}
	for _, at := range slices.Backward(starts) {
		name, value := text[at[2]:at[3]], unquote(strings.TrimRightFunc(text[at[1]:], isSeparator))
		if other, ok := found[name]; ok && other != value {
			return nil, fmt.Errorf("gives %.60s two values", name)
		}
		found[name], text = value, text[:at[0]]
	}
	return found, nil
}
