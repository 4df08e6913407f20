package policy

import (
	"errors"
	"fmt"
	"maps"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir/internal/message/delivery"
)

// The bounds of a rule's headers. Servers commonly refuse more than 8 KiB.
const (
	MaxHeaders      = 32
	maxHeadersBytes = 8 << 10
)

// ParseHeaders reads lines of "Name: value", and skips those that are empty or start with #.
// An error never repeats a value.
func ParseHeaders(text string) (map[string]string, error) {
	headers, number := map[string]string{}, 0
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		number++
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name = headerName(name)
		switch _, repeated := headers[name]; {
		case !found:
			return nil, fmt.Errorf("line %d of the headers is not NAME: VALUE", number)
		case repeated:
			return nil, fmt.Errorf("line %d of the headers repeats a name: join the values with a comma", number)
		}
		headers[name] = strings.TrimSpace(value)
	}
	if len(headers) == 0 {
		return nil, nil
	}
	return headers, nil
}

// under is Merge for the layers of a policy. Headers are often credentials, so they do not follow
// when a nearer rule moves the URL to another server.
func (s Settings) under(over Settings) Settings {
	if len(s.Headers) > 0 && s.URL != nil && over.URL != nil && !strings.EqualFold(originOf(*s.URL), originOf(*over.URL)) {
		s.Headers = nil
	}
	return s.Merge(over)
}

// originOf also takes a URL that is sealed, or has {tenant} in its host.
func originOf(url string) string {
	if IsSealed(url) {
		url = RedactURL(url)
	}
	scheme, host, _ := strings.Cut(url, "://")
	host = host[:strings.IndexAny(host+"/", "/?#")]
	return scheme + "://" + host[strings.LastIndex(host, "@")+1:]
}

func headerName(text string) string { return textproto.CanonicalMIMEHeaderKey(strings.TrimSpace(text)) }

// tidyHeaders returns a copy with canonical names and no space around values. Names that differ
// only in case stay as they are, for checkHeaders to refuse.
func tidyHeaders(headers map[string]string) map[string]string {
	tidy := make(map[string]string, len(headers))
	for name, value := range headers {
		tidy[headerName(name)] = strings.TrimSpace(value)
	}
	if len(tidy) < len(headers) {
		return maps.Clone(headers)
	}
	return tidy
}

func checkHeaders(headers map[string]string) error {
	switch {
	case len(headers) == 0:
		return nil
	case len(headers) > MaxHeaders:
		return fmt.Errorf("%d headers, more than %d", len(headers), MaxHeaders)
	}
	size, seen := 0, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		value, canonical := headers[name], headerName(name)
		if size += len(name); !IsSealed(value) {
			size += len(value)
		}
		switch {
		case size > maxHeadersBytes:
			return fmt.Errorf("the headers are longer than %d bytes", maxHeadersBytes)
		case !httpguts.ValidHeaderFieldName(name): // not quoted: a mistyped name may hold the value
			return errors.New("a header's name is empty or has a character that HTTP forbids, such as a space")
		case delivery.ReservedHeader(name) || canonical == "Host":
			return fmt.Errorf("header %s cannot be set: it belongs to Weir or to the connection", name)
		case seen[canonical]:
			return fmt.Errorf("header %s is given twice", name)
		case value == "" || value == Placeholder:
			return fmt.Errorf("header %s is empty, or the placeholder %s", name, Placeholder)
		case !httpguts.ValidHeaderFieldValue(value) || !utf8.ValidString(value):
			return fmt.Errorf("the value of header %s has a control character, or is not UTF-8", name)
		}
		seen[canonical] = true
	}
	return nil
}
