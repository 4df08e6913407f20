package rulefile

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// converted matches text that starts with a letter, and that a spreadsheet still makes a value of.
	converted = regexp.MustCompile(`(?i)^(true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-\s./]*\d[-\d\s./,:]*)$`)
	exponent  = regexp.MustCompile(`^\d([.,]\d+)?E\+\d\d$`)
)

// toSheet puts ' before text that a spreadsheet would run or convert. Text that CSV or trimming
// would change, or that a spreadsheet with another separator would split, is also put in
// quotes, with Go's escapes.
func toSheet(text string) string {
	first, _ := utf8.DecodeRuneInString(text)
	switch {
	case text == "":
		return ""
	case first == '"' || strings.HasSuffix(text, " ") || strings.ContainsFunc(text, func(c rune) bool { return c == ';' || !strconv.IsPrint(c) }):
		return "'" + strings.ReplaceAll(strconv.Quote(text), ";", `\x3b`)
	case !unicode.IsLetter(first) && first != '_' && first != '*' || converted.MatchString(text):
		return "'" + text
	}
	return text
}

// fromSheet undoes toSheet.
func fromSheet(text string) string {
	text, marked := strings.CutPrefix(text, "'")
	if marked && strings.HasPrefix(text, `"`) {
		if plain, err := strconv.Unquote(text); err == nil {
			return plain
		}
	}
	return text
}

// rounded reports whether text is what a spreadsheet makes of a long number.
func rounded(text string) bool { return strings.Contains(text, "E+") && exponent.MatchString(text) }
