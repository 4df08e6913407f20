// Package calendar reads time zones and sending hours, and says when those hours are open.
package calendar

import (
	"errors"
	"regexp"
	"strings"
	_ "time/tzdata" // a worker's image has no zones installed

	"github.com/weir/weir/internal/pace"
)

// Zone is the name of a time zone, such as America/New_York.
type Zone string

var (
	zoneName = regexp.MustCompile(`^([A-Z][\w-]+/){1,2}[A-Z][\w+-]*$|^[A-Z][A-Za-z]{3,}$`)
	word     = regexp.MustCompile(`[a-z]+`)
	// irregular are the words of zones' names that do not have just a first capital.
	irregular = map[string]string{
		"us": "US", "gmt": "GMT", "utc": "UTC", "of": "of", "au": "au", "es": "es", "mcmurdo": "McMurdo", "dumontdurville": "DumontDUrville",
	}
	errZone = errors.New("is not a time zone such as America/New_York, Europe/Ljubljana or UTC")
)

// ParseZone reads a zone's name in any case. It refuses abbreviations such as EST, which would not
// follow daylight saving, and Local, which would differ between workers.
func ParseZone(text string) (Zone, error) {
	if len(text) > maxTextBytes {
		return "", errZone
	}
	name := strings.ToLower(strings.Join(strings.Fields(text), "_"))
	name = strings.NewReplacer("_/", "/", "/_", "/").Replace(strings.ReplaceAll(name, "_/_", "/"))
	if name == "utc" || name == "gmt" || name == "z" {
		return "UTC", nil
	}
	name = word.ReplaceAllStringFunc(name, func(w string) string {
		if spelled, ok := irregular[w]; ok {
			return spelled
		}
		return strings.ToUpper(w[:1]) + w[1:]
	})
	if name == "Local" || name == "Factory" || !zoneName.MatchString(name) {
		return "", errZone
	}
	if _, err := pace.Zone(name); err != nil {
		return "", errZone
	}
	return Zone(name), nil
}

// UnmarshalText spells a zone as ParseZone does. It keeps any other text, for a check to refuse.
func (z *Zone) UnmarshalText(text []byte) error { return respell(z, text, ParseZone) }

func respell[T ~string](into *T, text []byte, parse func(string) (T, error)) error {
	*into = T(text)
	if parsed, err := parse(string(text)); err == nil {
		*into = parsed
	}
	return nil
}
