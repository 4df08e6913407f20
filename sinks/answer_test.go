package sinks

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// call sends m as a worker does.
func call(t *testing.T, s Sink, m Message) (delivery.Answer, error) {
	c := &delivery.Call{Context: t.Context()}
	err := s.Send(c, m)
	return c.Answer, err
}

// wantAnswer returns the text of the error.
func wantAnswer(t *testing.T, s Sink, m Message, outcome string, want delivery.Answer) string {
	t.Helper()
	got, err := call(t, s, m)
	wantOutcome(t, err, outcome)
	// Byte by byte, cmp takes seconds over a large body.
	if diff := cmp.Diff(want, got, cmp.Transformer("text", func(body []byte) string { return string(body) })); diff != "" {
		t.Errorf("the answer (%v):\n%s", err, diff)
	}
	return fmt.Sprint(err)
}

// headerOf reads "Name: value" entries joined by |.
func headerOf(text string) http.Header {
	header := http.Header{}
	for entry := range strings.SplitSeq(text, "|") {
		if name, value, ok := strings.Cut(entry, ": "); ok {
			header.Add(name, value)
		}
	}
	return header
}

// answering starts an endpoint that always gives one answer.
func answering(t *testing.T, status int, header, body string) *endpoint {
	return startEndpoint(t, func(w http.ResponseWriter, _ request) {
		for name, values := range headerOf(header) {
			w.Header()[name] = values
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	})
}

func TestHTTPAnswers(t *testing.T) {
	for _, c := range []struct {
		header, outcome string
		want            delivery.Answer
	}{
		{"Retry-After: 60", "delivered", delivery.Answer{Status: 202}},
		{"Retry-After: 60", "busy", delivery.Answer{Status: 403, Wait: time.Minute}},
		{"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 7", "busy", delivery.Answer{Status: 403, Wait: 7 * time.Second}},
		{"X-RateLimit-Remaining: 9|X-RateLimit-Reset: 7", "attempt", delivery.Answer{Status: 403}},
		{"", "attempt", delivery.Answer{Status: 403}},
		{"", "attempt", delivery.Answer{Status: 410}},
		{"", "busy", delivery.Answer{Status: 529}},
		{"retry-after-ms: 250", "attempt", delivery.Answer{Status: 500, Wait: 250 * time.Millisecond}},
		{"Retry-After: 3", "rejected", delivery.Answer{Status: 400, Wait: 3 * time.Second, Presumed: true}},
	} {
		wantAnswer(t, newHTTP(t, HTTPConfig{URL: answering(t, c.want.Status, c.header, "text").URL}), one(), c.outcome, c.want)
	}
}

func TestHTTPKeepsTheStartOfTheBody(t *testing.T) {
	for _, c := range []struct{ size, keep int }{{0, 4}, {4, 4}, {5, 4}, {maxResponseBytes + 1, maxResponseBytes}, {200_000, 200_000}, {200_001, 200_000}} {
		body := strings.Repeat("x", c.size)
		h := newHTTP(t, HTTPConfig{URL: answering(t, 200, "", body).URL, KeepBody: c.keep})
		wantAnswer(t, h, one(), "delivered", delivery.Answer{Status: 200, Body: []byte(body[:min(c.size, c.keep)]), Cut: c.size > c.keep})
	}
	broken := newHTTP(t, HTTPConfig{URL: answering(t, 200, "Content-Length: 9", "half").URL, KeepBody: 100})
	wantAnswer(t, broken, one(), "delivered", delivery.Answer{Status: 200, Body: []byte("half"), Cut: true})
}

func TestStatedWait(t *testing.T) {
	now := time.Unix(1_800_000_000, 0).UTC()
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	const openAI = "x-ratelimit-reset-requests: 120ms|x-ratelimit-reset-tokens: 6m0s|"
	for header, want := range map[string]time.Duration{
		"retry-after-ms: 1500.5|Retry-After: 2": 1500500 * time.Microsecond,
		"retry-after-ms: soon|Retry-After: 2":   2 * time.Second,
		"x-ms-retry-after-ms: 20":               20 * time.Millisecond,
		"Retry-After: 2|X-RateLimit-Reset: 50":  2 * time.Second,

		"Date: " + date(-time.Hour) + "|Retry-After: " + date(-59*time.Minute): time.Minute,
		"Date: " + date(-time.Second) + "|Retry-After: " + date(time.Minute):   time.Minute,

		openAI: 120 * time.Millisecond,
		openAI + "x-ratelimit-remaining-requests: 0|x-ratelimit-remaining-tokens: 5": 120 * time.Millisecond,
		openAI + "x-ratelimit-remaining-requests: 0|x-ratelimit-remaining-tokens: 0": 6 * time.Minute,
		openAI + "x-ratelimit-remaining-requests: 1|x-ratelimit-remaining-tokens: 5": 0,

		"anthropic-ratelimit-tokens-remaining: 0|anthropic-ratelimit-tokens-reset: " + now.Add(9*time.Second).Format(time.RFC3339): 9 * time.Second,

		"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1800000030":  30 * time.Second,
		"X-Rate-Limit-Reset: 1800000000250":                       250 * time.Millisecond,
		"X-RateLimit-Remaining: 0.0|X-RateLimit-Reset-After: 1.5": 1500 * time.Millisecond,
		"X-RateLimit-Remaining: 3|X-RateLimit-Reset-After: 1.5":   0,
		"RateLimit-Reset: " + date(time.Minute):                   time.Minute,
		`RateLimit: "day";r=10;t=900, "minute";r=0;t=30`:          30 * time.Second,
		"RateLimit: limit=100, remaining=0, reset=5":              5 * time.Second,
		"X-RateLimit-Reset: 1700000000":                           0,
		"X-RateLimit-Reset: -5s":                                  0,
		"X-RateLimit-Reset: 24h":                                  time.Hour,
		"X-Password-Reset: 5":                                     0,
	} {
		if got := statedWait(headerOf(header), now); got != want {
			t.Errorf("%s: %v, want %v", header, got, want)
		}
	}
}

func FuzzStatedWait(f *testing.F) {
	f.Add("retry-after-ms: 1e999|X-RateLimit-Reset: " + strings.Repeat("9", 400) + "|RateLimit: r=0;t=1")
	f.Fuzz(func(t *testing.T, header string) {
		if wait := statedWait(headerOf(header), time.Unix(1_800_000_000, 0)); wait < 0 || wait > maxRetryAfter {
			t.Fatalf("%q gives %v", header, wait)
		}
	})
}

func TestHTTPSaysWhatWasNeverSent(t *testing.T) {
	unsent := delivery.Answer{Unsent: true}
	secure := newEndpoint(t, nil)
	secure.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	secure.StartTLS()
	wantAnswer(t, newHTTP(t, HTTPConfig{URL: secure.URL}), one(), "busy", unsent)
	wantAnswer(t, newHTTP(t, HTTPConfig{URL: secure.URL, TLS: trusting(secure)}), one(), "busy", unsent)

	hangsUp := startEndpoint(t, func(http.ResponseWriter, request) { panic(http.ErrAbortHandler) })
	h := newHTTP(t, HTTPConfig{URL: hangsUp.URL})
	wantAnswer(t, h, one(), "attempt", delivery.Answer{})
	misdirected := one()
	misdirected.Webhook.URL = "no URL"
	wantAnswer(t, h, misdirected, "busy", unsent)
	hangsUp.Close()
	wantAnswer(t, h, one(), "busy", unsent)
}

func TestOtherSinksSayWhatWasNeverSent(t *testing.T) {
	unsent := delivery.Answer{Unsent: true}
	for _, f := range []fixture{natsFixture(t), writerFixture(t)} {
		f.takeDown()
		wantAnswer(t, f.sink, one(), "busy", unsent)
	}
	wantAnswer(t, must(NewKafka(startKafka(t).client, "missing")), one(), "busy", unsent)

	pool := connect(t, pgtest.URL(t))
	table := must(NewPostgres(t.Context(), pool, "sent"))
	must(pool.Exec(t.Context(), `DROP TABLE sent`))
	wantAnswer(t, table, one(), "busy", delivery.Answer{})
	pool.Close()
	wantAnswer(t, table, one(), "busy", unsent)
}

func trusting(e *endpoint) *tls.Config {
	return e.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
}

// A balancer keeps each connection on one server. The old server refuses all, and the new one takes all.
func TestHTTPLeavesConnectionsThatAnswer5xx(t *testing.T) {
	const kept = 8
	for _, body := range []string{"", "body"} {
		var warming sync.WaitGroup
		var replaced atomic.Bool
		var old sync.Map
		warming.Add(kept)
		e := newEndpoint(t, func(w http.ResponseWriter, r request) {
			if !replaced.Load() {
				old.Store(r.RemoteAddr, true)
				warming.Done()
				warming.Wait()
			} else if _, ok := old.Load(r.RemoteAddr); ok {
				w.WriteHeader(http.StatusServiceUnavailable)
				fmt.Fprint(w, body)
			}
		})
		e.StartTLS()
		h, m := newHTTP(t, HTTPConfig{URL: e.URL, TLS: trusting(e)}), one()
		m.Body = []byte(body)
		var senders sync.WaitGroup
		for range kept {
			senders.Go(func() { _ = h.Send(t.Context(), m) })
		}
		senders.Wait()
		replaced.Store(true)
		wantOutcome(t, h.Send(t.Context(), m), "busy")
		for range kept {
			wantAnswer(t, h, m, "delivered", delivery.Answer{Status: 200})
		}
		if got := len(e.seen()); got != 2*kept+1 || string(e.last().body) != body {
			t.Errorf("%d requests for %d sends, the last with %q", got, 2*kept+1, e.last().body)
		}
	}
}

func TestHTTP5xxCutsOffNoOtherRequest(t *testing.T) {
	const senders, each = 8, 100
	e := startEndpoint(t, func(w http.ResponseWriter, r request) {
		w.WriteHeader(must(strconv.Atoi(string(r.body))))
	})
	h := newHTTP(t, HTTPConfig{URL: e.URL})
	var all sync.WaitGroup
	for range senders {
		all.Go(func() {
			for i, m := range numbered("acme", each) {
				status := 200
				if i%10 == 0 {
					status = 500
				}
				m.Body = []byte(strconv.Itoa(status))
				if answer, err := call(t, h, m); answer.Status != status {
					t.Errorf("status %d, want %d: %v", answer.Status, status, err)
				}
			}
		})
	}
	all.Wait()
	if requests, conns := len(e.seen()), e.conns.Load(); requests != senders*each || conns > senders*each/2 {
		t.Errorf("%d requests on %d connections, for %d sends", requests, conns, senders*each)
	}
}

func TestSettle(t *testing.T) {
	for cost, want := range map[int64]delivery.Answer{0: {Settled: true}, 200: {Cost: 200, Settled: true}, -1: {}, 1e12 + 1: {}} {
		wantAnswer(t, Func(func(ctx context.Context, _ Message) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			Settle(ctx, 7)
			Settle(ctx, cost)
			return nil
		}), one(), "delivered", want)
	}
}
