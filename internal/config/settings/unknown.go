package settings

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// injected matches NAME=VALUE as Kubernetes sets it for a Service called weir or weir-something.
var injected = regexp.MustCompile(
	`^WEIR_(\w+_)?(PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=|SERVICE_(HOST|PORT(_\w+)?)=)`)

// unknown is a variable that looks like one of Weir's, and the nearest that is, if any is near.
type unknown struct{ name, meant string }

func (u unknown) String() string {
	return fmt.Sprintf("%.80q is not a setting, and is ignored", u.name) + suggest(u.meant)
}

func suggest(name string) string {
	if name == "" {
		return ""
	}
	return ": did you mean " + name + "?"
}

func unknownVariables(environ []string) []unknown {
	names := Names()
	var found []unknown
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		name, value, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		if strings.HasPrefix(upper, "WEIR_") && !strings.HasPrefix(name, "WEIR_TEST_") && unquote(value) != "" &&
			!slices.Contains(names, name) && !injected.MatchString(entry) {
			found = append(found, unknown{name, nearest(upper, names)})
		}
	}
	return found
}

func refuseUnknown(values map[string]string) (mistakes Mistakes) {
	names := Names()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(names, name) {
			mistakes = append(mistakes, Mistake{fmt.Sprintf("%.80q", name), "is not a setting" + suggest(nearest(strings.ToUpper(name), names))})
		}
	}
	return mistakes
}

// nearest finds a name within a few typing slips, or else one that has a word more or less.
func nearest(name string, names []string) string {
	best, least := "", min(len(name)/5, 3)+1
	for _, known := range names {
		if d := levenshtein.ComputeDistance(name, known); d < least {
			best, least = known, d
		}
	}
	if best != "" {
		return best
	}
	for _, known := range names {
		if strings.HasSuffix(known, strings.TrimPrefix(name, "WEIR")) || name == known+"_FILE" || strings.HasPrefix(known, name+"_") {
			return known
		}
	}
	return ""
}

// withHints points from a mistake to the misspelt variable that probably caused it.
func withHints(mistakes Mistakes, found []unknown) Mistakes {
	for i, m := range mistakes {
		for _, u := range found {
			if strings.TrimSuffix(u.meant, "_FILE") == m.Variable {
				mistakes[i].Cause += fmt.Sprintf(" (%.80q is set: did you mean %s?)", u.name, u.meant)
			}
		}
	}
	return mistakes
}
