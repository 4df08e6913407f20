package receipt

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

const (
	recordVersion = 1
	// timeLayout has a fixed width, so that times sort as text.
	timeLayout = "2006-01-02T15:04:05.000000Z"
	// shortestText is how much of its key and its error a receipt keeps, however little room there is.
	shortestText = 256
	ellipsis     = "…"
)

// record is a receipt in JSON. Of a field and its _base64 form at most one is present.
//
// No string holds NUL. Postgres refuses to read such JSON, and one row would fail a query over all.
type record struct {
	Version              int     `json:"version"`
	ReceiptID            string  `json:"receipt_id"`
	Tenant               string  `json:"tenant"`
	Class                string  `json:"class"`
	ID                   string  `json:"id"`
	IdempotencyKey       *string `json:"idempotency_key,omitempty"`
	IdempotencyKeyBase64 []byte  `json:"idempotency_key_base64,omitempty"`
	Attempt              int     `json:"attempt"`
	Outcome              Outcome `json:"outcome"`
	Status               int     `json:"status"`
	StartedAt            string  `json:"started_at"`
	Seconds              float64 `json:"seconds"`
	Cost                 int64   `json:"cost"`
	Error                string  `json:"error"`
	Body                 *string `json:"body,omitempty"`
	BodyBase64           []byte  `json:"body_base64,omitempty"`
	BodyCut              bool    `json:"body_cut"`
}

// encode returns r's record, with no line end.
func (r *Receipt) encode() []byte {
	m := &r.Message
	out := record{
		Version: recordVersion, ReceiptID: r.ID, Tenant: withoutNUL(m.Tenant), Class: withoutNUL(m.Class), ID: m.ID,
		Attempt: m.Attempt, Outcome: r.Outcome, Status: r.Answer.Status, StartedAt: r.StartedAt.UTC().Format(timeLayout),
		Seconds: float64(r.Took.Microseconds()) / 1e6, Cost: r.Cost, Error: withoutNUL(r.Error), BodyCut: r.Answer.Cut,
	}
	out.IdempotencyKey, out.IdempotencyKeyBase64 = textOrBytes([]byte(m.IdempotencyKey))
	body := r.Answer.Body
	if whole := wholeRunes(body); r.Answer.Cut && isText(whole) {
		body = whole // a cut within a character must not turn text into base64
	}
	out.Body, out.BodyBase64 = textOrBytes(body)

	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(&out) // no field can fail
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}

// shrink halves the longest of what a stranger can make long: the answer's body, the key and the
// error. It returns false if there is nothing left to cut.
func (r *Receipt) shrink() bool {
	longer := &r.Error
	if len(r.Message.IdempotencyKey) > len(r.Error) {
		longer = &r.Message.IdempotencyKey
	}
	switch body := r.Answer.Body; {
	case len(*longer) > max(len(body), shortestText):
		keep := max(len(*longer)/2, shortestText) - len(ellipsis)
		*longer = string(wholeRunes([]byte((*longer)[:keep]))) + ellipsis
	case len(body) > 0:
		r.Answer.Body, r.Answer.Cut = body[:len(body)/2], true
	default:
		return false
	}
	return true
}

// wholeRunes drops a character of which b ends with only the start.
func wholeRunes(b []byte) []byte {
	for i := len(b) - 1; i >= max(len(b)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(b[i]) && !utf8.FullRune(b[i:]) {
			return b[:i]
		}
	}
	return b
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

func textOrBytes(b []byte) (*string, []byte) {
	if isText(b) {
		return new(string(b)), nil
	}
	return nil, b
}

func withoutNUL(s string) string { return strings.ReplaceAll(s, "\x00", string(utf8.RuneError)) }
