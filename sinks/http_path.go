package sinks

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

const (
	maxPathBytes = 4096
	// maxDecodings is how many proxies and servers in a row are assumed to decode a path.
	maxDecodings = 4
)

var (
	percentEscape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)
	absoluteURL   = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*:)?//`)
	// dotSegment includes the forms that some servers take for one: with a backslash, or parameters after it.
	dotSegment = regexp.MustCompile(`(^|[/\\])\s*\.\.?\s*($|[/\\;?#\x00])`)
)

// descend moves u, whose RawPath is set, to a message's path beneath it. The path may end in a query.
func descend(u *url.URL, text string) error {
	path, query, _ := strings.Cut(text, "?")
	switch {
	case len(text) > maxPathBytes:
		return fmt.Errorf("it is longer than %d bytes", maxPathBytes)
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("it has a control character")
	case absoluteURL.MatchString(path):
		return errors.New("it is a URL, and a message cannot choose its host")
	case climbs(path):
		return errors.New("it has a . or .. segment, and must stay beneath the URL")
	}
	if query = escapeStrays(query, "?"); query != "" {
		if err := checkNoOverride(u.RawQuery, query); err != nil {
			return err
		}
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+query, "&")
	}
	if path = escapeStrays(strings.TrimPrefix(path, "/"), ""); path != "" {
		u.RawPath = strings.TrimSuffix(u.RawPath, "/") + "/" + path
		u.Path = decodeOnce(u.RawPath)
	}
	return nil
}

func climbs(path string) bool {
	for range maxDecodings {
		path = decodeOnce(path)
	}
	return dotSegment.MatchString(path) || percentEscape.MatchString(path)
}

func decodeOnce(text string) string {
	return percentEscape.ReplaceAllStringFunc(text, func(escape string) string {
		b, _ := strconv.ParseUint(escape[1:], 16, 8)
		return string([]byte{byte(b)})
	})
}

// escapeStrays percent-encodes what cannot stand in a URL, and keeps what is encoded already.
func escapeStrays(text, alsoLegal string) string {
	legal := func(b byte) bool {
		return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' ||
			strings.IndexByte("-._~!$&'()*+,;=:@/", b) >= 0 || strings.IndexByte(alsoLegal, b) >= 0
	}
	var out strings.Builder
	done := 0
	for _, at := range percentEscape.FindAllStringIndex(text, -1) {
		out.WriteString(escapeBytes(text[done:at[0]], '%', legal) + text[at[0]:at[1]])
		done = at[1]
	}
	return out.String() + escapeBytes(text[done:], '%', legal)
}

// checkNoOverride keeps a message from replacing a parameter of the URL, such as its key or tenant.
func checkNoOverride(own, added string) error {
	names := func(query string) (all []string) {
		for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
			name, _, _ := strings.Cut(pair, "=")
			name, _, _ = strings.Cut(decodeOnce(strings.ReplaceAll(name, "+", " ")), "[")
			all = append(all, strings.TrimSpace(name))
		}
		return all
	}
	taken := names(own)
	for _, name := range names(added) {
		for _, other := range taken {
			if strings.EqualFold(name, other) {
				return fmt.Errorf("its query has %.40q, which the URL sets", name)
			}
		}
	}
	return nil
}
