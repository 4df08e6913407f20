package sinks

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/weir/weir/internal/coalesce"
)

const (
	lineVersion      = 1
	writerWriteBytes = 1 << 20
)

type writerSink struct {
	out   io.Writer
	lines *coalesce.Coalescer[struct{}, []byte]
	torn  bool // the last write ended inside a line
}

// NewWriter returns a sink that prints each message to w as one line of JSON. It never calls
// w.Write concurrently. Output that fails or blocks is a [BusyError].
func NewWriter(w io.Writer) BatchSink {
	s := &writerSink{out: w}
	s.lines = coalesce.New(1, writerWriteBytes, s.write)
	return s
}

// Send prints m.
func (w *writerSink) Send(ctx context.Context, m Message) error { return sendOne(ctx, w, m) }

// SendBatch prints batch in order.
func (w *writerSink) SendBatch(ctx context.Context, batch []Message) (int, error) {
	next := func(rest []Message) []Message { return leadingRun(rest, writerWriteBytes) }
	sent, err := sendRuns(batch, next, func(run []Message) error {
		var lines bytes.Buffer
		encoder := json.NewEncoder(&lines)
		encoder.SetEscapeHTML(false)
		for i := range run {
			if err := encoder.Encode(newLine(&run[i])); err != nil {
				return rejected(err)
			}
		}
		return w.lines.Submit(ctx, struct{}{}, [][]byte{lines.Bytes()}, lines.Len())
	})
	return noteUnsent(ctx, sent, err)
}

// write never reports that it began: a reader that has stopped is no fault of the message's.
func (w *writerSink) write(_ context.Context, _ struct{}, lines [][]byte, _ func()) error {
	if w.torn {
		lines = slices.Insert(lines, 0, []byte("\n"))
	}
	text := slices.Concat(lines...)
	n, err := w.out.Write(text)
	if n > 0 {
		w.torn = text[n-1] != '\n'
	} else if err != nil {
		err = unsentError{err}
	}
	if err != nil {
		return busy(fmt.Errorf("write: %w", err))
	}
	return nil
}

// line is a message in JSON. Of each pair of fields at most one is present; neither means null.
type line struct {
	Version              int          `json:"version"`
	ID                   string       `json:"id"`
	Tenant               string       `json:"tenant"`
	Class                string       `json:"class,omitempty"`
	Attempt              int          `json:"attempt"`
	IdempotencyKey       *string      `json:"idempotency_key,omitempty"`
	IdempotencyKeyBase64 string       `json:"idempotency_key_base64,omitempty"`
	Subject              *string      `json:"subject,omitempty"`
	SubjectBase64        string       `json:"subject_base64,omitempty"`
	Topic                string       `json:"topic,omitempty"`
	Key                  *string      `json:"key,omitempty"`
	KeyBase64            string       `json:"key_base64,omitempty"`
	Headers              []jsonHeader `json:"headers,omitempty"`
	Body                 *string      `json:"body,omitempty"`
	BodyBase64           string       `json:"body_base64,omitempty"`
}

type jsonHeader struct {
	Name        *string `json:"name,omitempty"`
	NameBase64  string  `json:"name_base64,omitempty"`
	Value       *string `json:"value,omitempty"`
	ValueBase64 string  `json:"value_base64,omitempty"`
}

func newLine(m *Message) line {
	l := line{
		Version: lineVersion, ID: m.ID, Tenant: m.Tenant, Class: m.Class, Attempt: m.Attempt, Topic: m.Topic,
		Headers: jsonHeaders(m.Headers, utf8.Valid),
	}
	l.IdempotencyKey, l.IdempotencyKeyBase64 = textOrBase64([]byte(m.IdempotencyKey), utf8.Valid)
	if m.Subject != "" {
		l.Subject, l.SubjectBase64 = textOrBase64([]byte(m.Subject), utf8.Valid)
	}
	l.Key, l.KeyBase64 = textOrBase64(m.Key, utf8.Valid)
	l.Body, l.BodyBase64 = textOrBase64(m.Body, utf8.Valid)
	return l
}

func jsonHeaders(headers []Header, isText func([]byte) bool) []jsonHeader {
	out := make([]jsonHeader, len(headers))
	for i, h := range headers {
		out[i].Name, out[i].NameBase64 = textOrBase64([]byte(h.Name), isText)
		out[i].Value, out[i].ValueBase64 = textOrBase64(h.Value, isText)
	}
	return out
}

func textOrBase64(b []byte, isText func([]byte) bool) (text *string, encoded string) {
	if b != nil && isText(b) {
		return new(string(b)), ""
	}
	return nil, base64.StdEncoding.EncodeToString(b)
}
