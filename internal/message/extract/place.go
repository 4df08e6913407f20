package extract

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/expr"
)

type kind int

const (
	nowhere kind = iota
	inHeader
	inSubject
	inKey
	inJSON
	inSize
	inExpression
)

// place is one part of a rule.
type place struct {
	kind     kind
	name     string // of a header, or a gjson path of escaped keys
	token    int    // of a subject, from 1
	program  *expr.Program
	spelling string
	// ofAnswer makes a header or path the answer's.
	ofAnswer bool
}

// View is a message, and perhaps the answer to it, as rules read it. It is for one goroutine.
type View struct {
	plain expr.Input
	// shared is a copy for expressions, so that plain rules put nothing on the heap.
	shared *expr.Input
}

// fill writes in place, since copying a View would cost as much as a plain rule.
func (v *View) fill(m *message.Message) {
	in := &v.plain
	in.Headers, in.Body, in.Key, in.Subject, in.Topic, in.Time = m.Headers, m.Body, m.Key, m.Subject, m.Topic, max(m.Origin.Time, 0)
}

// ViewOf is for a message on its way to a sink.
func ViewOf(m *delivery.Message) (v View) {
	v.fill(&message.Message{Headers: m.Headers, Body: m.Body, Key: m.Key, Subject: m.Subject, Topic: m.Topic})
	if !m.Published.IsZero() {
		v.plain.Time = m.Published.UnixNano()
	}
	return v
}

// Answered adds the endpoint's answer.
func (v *View) Answered(status int, headers []delivery.Header, body []byte) {
	v.plain.Status, v.plain.Answer = status, expr.Content{Headers: headers, Body: body}
	if v.shared != nil {
		v.shared.Status, v.shared.Answer = status, v.plain.Answer
	}
}

// find returns the trimmed value, or "" if there is none. Only an expression can say why. The
// result shares the message's memory, so it must be copied to be kept.
func (p *place) find(v *View) (value string, why error) {
	content := &v.plain.Content
	if p.ofAnswer {
		content = &v.plain.Answer
	}
	switch p.kind {
	case inHeader:
		for _, h := range content.Headers {
			if strings.EqualFold(h.Name, p.name) {
				value = view(h.Value)
				break
			}
		}
	case inSubject:
		rest := v.plain.Subject
		for range p.token {
			value, rest, _ = strings.Cut(rest, ".")
		}
	case inKey:
		value = view(v.plain.Key)
	case inJSON:
		value = scalar(gjson.Get(view(expr.JSONText(content.Body)), p.name))
	case inExpression:
		if v.shared == nil {
			v.shared = new(v.plain)
		}
		value, why = p.program.Run(v.shared)
	}
	return strings.TrimSpace(value), why
}

// missing says, in short and valid text, that p found no value. An expression's error may quote the message.
func (p *place) missing(what string, why error) error {
	if why != nil {
		return fmt.Errorf("%s at %.100s: %.100q", what, p.spelling, why.Error())
	}
	return fmt.Errorf("%s at %.100s", what, p.spelling)
}

// reads reports whether p is of that kind, or an expression with that variable.
func (p *place) reads(k kind, variable string) bool {
	return p.kind == k || p.kind == inExpression && p.program.Reads(variable)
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
