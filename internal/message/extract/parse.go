package extract

import (
	"fmt"
	"net/textproto"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/message/expr"
)

const (
	maxParts = 8
	maxToken = 256
	// maxDepth also bounds the work on a body: gjson recurses only along the path, and skips the rest flatly.
	maxDepth = 32
)

func parsePlaces(rule string) ([]place, error) {
	if strings.TrimSpace(rule) == "" {
		return nil, nil
	}
	var places []place
	for more := true; more; {
		part := rule
		// An expression has a + of its own, so it runs to the end of the rule.
		if more = !isExpression(rule); more {
			part, rule, more = strings.Cut(rule, "+")
		}
		p, err := parsePlace(part, expr.Use{})
		if err != nil {
			return nil, err
		}
		if p.kind == nowhere || p.kind == inSize {
			return nil, fmt.Errorf("%.60q is not header:NAME, subject:N, key, json:PATH or cel:EXPRESSION", strings.TrimSpace(part))
		}
		if places = append(places, p); len(places) > maxParts {
			return nil, fmt.Errorf("more than %d parts", maxParts)
		}
	}
	return places, nil
}

func parseCost(rule string) (place, error) {
	return parseOne(rule, expr.Use{Number: true}, "header:NAME, json:PATH, bytes and cel:EXPRESSION", inHeader, inJSON, inSize, inExpression)
}

func isExpression(text string) bool {
	word, _, _ := strings.Cut(text, ":")
	return strings.EqualFold(strings.TrimSpace(word), "cel")
}

// parsePlace returns the zero place for a word it does not know.
func parsePlace(text string, use expr.Use) (place, error) {
	word, arg, _ := strings.Cut(text, ":")
	word, arg = strings.ToLower(strings.TrimSpace(word)), strings.TrimSpace(arg)
	if isExpression(text) {
		program, err := expr.Compile(arg, use)
		if err != nil {
			return place{}, err
		}
		return place{kind: inExpression, program: program, spelling: "cel:" + arg}, nil
	}
	if !utf8.ValidString(arg) || strings.ContainsFunc(arg, unicode.IsControl) {
		return place{}, fmt.Errorf("%.60q is not printable text", text)
	}
	switch {
	case word == "header":
		if arg == "" || strings.ContainsAny(arg, " ,") {
			return place{}, fmt.Errorf("%.60q needs one header name, as in header:Tenant; join parts with +", text)
		}
		name := textproto.CanonicalMIMEHeaderKey(strings.ToLower(arg))
		return place{kind: inHeader, name: name, spelling: "header:" + name}, nil
	case word == "subject":
		n, err := strconv.Atoi(arg)
		if err != nil || n < 1 || n > maxToken {
			return place{}, fmt.Errorf("%.60q needs a token's number from 1 to %d, as in subject:2", text, maxToken)
		}
		return place{kind: inSubject, token: n, spelling: "subject:" + strconv.Itoa(n)}, nil
	case word == "json":
		return parsePath(arg)
	case word == "key" && arg == "":
		return place{kind: inKey, spelling: word}, nil
	case word == "bytes" && arg == "":
		return place{kind: inSize, spelling: word}, nil
	}
	return place{}, nil
}

var (
	bracketIndex = regexp.MustCompile(`\[(\d+)\]`)
	plainPath    = regexp.MustCompile(`^` + plainKey + `(\.` + plainKey + `)*$`)
	pathKey      = regexp.MustCompile(plainKey)
)

// plainKey leaves out what would be a query or wildcard to someone who knows gjson or JSONPath,
// so that such a path is refused rather than never found.
const plainKey = `(?:\\.|[^.\\*?#|,()\[\]{}])+`

// parsePath reads keys and indexes joined by dots. Every key is escaped for gjson, so that none
// acts as a modifier or literal.
func parsePath(text string) (place, error) {
	path := bracketIndex.ReplaceAllString(text, ".$1")
	path = strings.TrimPrefix(strings.TrimPrefix(path, "$."), ".")
	if !plainPath.MatchString(path) {
		return place{}, fmt.Errorf(`JSON path %.60q is not keys and indexes joined by dots, as in json:account.id; `+
			`put \ before punctuation that is part of a key`, text)
	}
	keys := pathKey.FindAllString(path, -1)
	if len(keys) > maxDepth {
		return place{}, fmt.Errorf("JSON path is more than %d keys deep", maxDepth)
	}
	for i, key := range keys {
		keys[i] = gjson.Escape(escaped.ReplaceAllString(key, "$1"))
	}
	name := strings.Join(keys, ".")
	return place{kind: inJSON, name: name, spelling: "json:" + name}, nil
}

var escaped = regexp.MustCompile(`\\(.)`)
