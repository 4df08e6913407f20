package rulefile

import (
	"regexp"
	"strings"
)

var exponent = regexp.MustCompile(`^\d([.,]\d+)?E\+\d\d$`)

// rounded reports whether text is what a spreadsheet makes of a long number.
func rounded(text string) bool { return strings.Contains(text, "E+") && exponent.MatchString(text) }
