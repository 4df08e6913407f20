package sinks

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func writerFixture(t testing.TB) fixture {
	file := must(os.Create(filepath.Join(t.TempDir(), "out")))
	t.Cleanup(func() { file.Close() })
	return fixture{sink: NewWriter(file), takeDown: func() { file.Close() }, arrivals: func() (all []arrival) {
		for text := range bytes.Lines(must(os.ReadFile(file.Name()))) {
			var l struct {
				Tenant, Body string
				Key          string `json:"idempotency_key"`
				Binary       []byte `json:"body_base64"`
				Headers      []struct{ Value string }
			}
			if err := json.Unmarshal(text, &l); err != nil {
				t.Fatal(err)
			}
			all = append(all, arrival{l.Tenant, l.Key, l.Headers[0].Value, append(l.Binary, l.Body...)})
		}
		return all
	}}
}

func TestWriterFormat(t *testing.T) {
	var out strings.Builder
	mustDeliver(t, NewWriter(&out),
		Message{ID: "1", IdempotencyKey: "k", Tenant: "acme", Attempt: 1, Subject: "in", Body: []byte("<é>\n")},
		Message{ID: "2", IdempotencyKey: "2", Tenant: "acme", Attempt: 2, Topic: "in", Key: []byte{}, Body: []byte{0xff},
			Headers: []Header{{Name: "null", Value: nil}, {Name: "empty", Value: []byte{}}}, Webhook: Webhook{URL: "secret", Secrets: []string{"secret"}}})
	want := `{"version":1,"id":"1","tenant":"acme","attempt":1,"idempotency_key":"k","subject":"in","body":"<é>\n"}
{"version":1,"id":"2","tenant":"acme","attempt":2,"idempotency_key":"2","topic":"in","key":"","headers":[{"name":"null"},{"name":"empty","value":""}],"body_base64":"/w=="}
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func TestWriterReturnsWhileItsReaderIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, pipe := io.Pipe()
		defer reader.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantOutcome(t, NewWriter(pipe).Send(ctx, one()), "busy")
	})
}

// fullOnce fails in the middle of its first write.
type fullOnce struct{ bytes.Buffer }

func (f *fullOnce) Write(p []byte) (int, error) {
	if f.Len() == 0 {
		return must(f.Buffer.Write(p[:5])), io.ErrShortWrite
	}
	return f.Buffer.Write(p)
}

func TestWriterStartsANewLineAfterATornOne(t *testing.T) {
	var out fullOnce
	w := NewWriter(&out)
	wantOutcome(t, w.Send(t.Context(), one()), "busy")
	mustDeliver(t, w, one())
	if _, second, _ := bytes.Cut(out.Bytes(), []byte("\n")); !json.Valid(second) {
		t.Errorf("the second line of %q is not JSON", out.String())
	}
}
