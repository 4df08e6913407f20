package compat

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/sinks"
)

// filledWith returns a message that has text wherever a producer chooses the bytes.
func filledWith(text string) sinks.Message {
	return sinks.Message{
		ID: "id", Tenant: "acme", Class: "otp", Attempt: 1, Topic: "topic", IdempotencyKey: text, Subject: text,
		Key: []byte(text), Body: []byte(text), Headers: []sinks.Header{{Name: text, Value: []byte(text)}},
	}
}

func TestHTTPSinkHeaders(t *testing.T) {
	received := make(chan http.Header, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received <- r.Header }))
	defer server.Close()
	sink, err := sinks.NewHTTP(sinks.HTTPConfig{URL: server.URL, SigningSecrets: []string{"whsec_c2FtcGxlIHNhbXBsZSBzYW1wbGUgc2FtcGxl"}})
	ok(t, err)
	defer sink.Close()
	m := filledWith("text")
	m.Headers = nil
	ok(t, sink.Send(t.Context(), m))
	wantListed(t, "names/sink-http", without(slices.Collect(maps.Keys(<-received)), []string{"Accept-Encoding", "Content-Length"}))
}

func TestStdoutSinkFields(t *testing.T) {
	var lines []string
	for _, text := range []string{"text", "\xff"} {
		var out bytes.Buffer
		ok(t, sinks.NewWriter(&out).Send(t.Context(), filledWith(text)))
		var line struct{ Headers []json.RawMessage }
		ok(t, json.Unmarshal(out.Bytes(), &line))
		lines = append(lines, keysOf(t, out.Bytes())...)
		for _, header := range line.Headers {
			for _, key := range keysOf(t, header) {
				lines = append(lines, "headers[]."+key)
			}
		}
	}
	wantListed(t, "names/sink-stdout", lines)
}

func TestPostgresSinkColumns(t *testing.T) {
	db, err := pgxpool.New(t.Context(), pgtest.URL(t))
	ok(t, err)
	defer db.Close()
	sink, err := sinks.NewPostgres(t.Context(), db, "delivered")
	ok(t, err)
	ok(t, sink.Send(t.Context(), filledWith("text")))
	rows, err := db.Query(t.Context(), `
		SELECT attname || ' ' || atttypid::regtype || CASE WHEN attnotnull THEN ' not null' ELSE '' END
		FROM pg_attribute WHERE attrelid = 'delivered'::regclass AND attnum > 0`)
	ok(t, err)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	ok(t, err)
	wantListed(t, "names/sink-postgres", lines)
}
