package sheet

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Mark starts a file that is not all ASCII. Excel reads UTF-8 only after it.
const Mark = "\ufeff"

// converted matches text that starts with a letter, and that a spreadsheet still makes a value of.
var converted = regexp.MustCompile(`(?i)^(true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-\s./]*\d[-\d\s./,:]*)$`)

// Protect puts ' before text that a spreadsheet would run or convert. Text that CSV or trimming
// would change, or that a spreadsheet with another separator would split, is also put in
// quotes, with Go's escapes.
func Protect(text string) string {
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

// Unprotect undoes Protect.
func Unprotect(text string) string {
	text, marked := strings.CutPrefix(text, "'")
	if marked && strings.HasPrefix(text, `"`) {
		if plain, err := strconv.Unquote(text); err == nil {
			return plain
		}
	}
	return text
}
