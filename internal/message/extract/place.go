package extract

import (
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/message"
)

type kind int

const (
	nowhere kind = iota
	inHeader
	inSubject
	inKey
	inJSON
	inSize
)

// place is one part of a rule.
type place struct {
	kind     kind
	name     string // of a header, or a gjson path of escaped keys
	token    int    // of a subject, from 1
	spelling string
}

// find returns the trimmed value, or "" if there is none. The result shares the message's
// memory, so it must be copied to be kept.
func (p place) find(m *message.Message) string {
	var value string
	switch p.kind {
	case inHeader:
		raw, _ := m.Header(p.name)
		value = view(raw)
	case inSubject:
		rest := m.Subject
		for range p.token {
			value, rest, _ = strings.Cut(rest, ".")
		}
	case inKey:
		value = view(m.Key)
	case inJSON:
		value = scalar(gjson.Get(view(m.Body), p.name))
	}
	return strings.TrimSpace(value)
}

// scalar keeps a number as written, since a long ID does not survive a float64.
func scalar(r gjson.Result) string {
	switch r.Type {
	case gjson.String:
		return r.Str
	case gjson.Number, gjson.True, gjson.False:
		return r.Raw
	}
	return ""
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
