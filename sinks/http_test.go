package sinks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

type request struct {
	*http.Request
	body []byte
}

// endpoint is a server that records each request before it answers.
type endpoint struct {
	*httptest.Server
	conns    atomic.Int32
	mu       sync.Mutex
	requests []request
}

func newEndpoint(t testing.TB, answer func(http.ResponseWriter, request)) *endpoint {
	e := &endpoint{}
	e.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		e.mu.Lock()
		e.requests = append(e.requests, request{r, body})
		e.mu.Unlock()
		if answer != nil {
			answer(w, request{r, body})
		}
	}))
	e.Config.ErrorLog = log.New(io.Discard, "", 0)
	e.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			e.conns.Add(1)
		}
	}
	t.Cleanup(e.Close)
	return e
}

func startEndpoint(t testing.TB, answer func(http.ResponseWriter, request)) *endpoint {
	e := newEndpoint(t, answer)
	e.Start()
	return e
}

func (e *endpoint) seen() []request {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.requests)
}

func (e *endpoint) last() request { return e.seen()[len(e.seen())-1] }

func newHTTP(t testing.TB, config HTTPConfig) *HTTP {
	h := must(NewHTTP(config))
	t.Cleanup(func() { h.Close() })
	return h
}

func httpFixture(t testing.TB) fixture {
	e := startEndpoint(t, func(w http.ResponseWriter, r request) {
		if string(r.body) == "poison" {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	})
	return fixture{
		sink: newHTTP(t, HTTPConfig{URL: e.URL + "/{tenant}"}), takeDown: e.Close,
		poison: func(m *Message) { m.Body = []byte("poison") },
		arrivals: func() (all []arrival) {
			for _, r := range e.seen() {
				if tenant := must(url.PathUnescape(r.Header.Get("Weir-Tenant"))); string(r.body) != "poison" {
					all = append(all, arrival{tenant, r.Header.Get("Idempotency-Key"), r.Header.Get("Traceparent"), r.body})
				}
			}
			return all
		},
	}
}

func TestHTTPStatuses(t *testing.T) {
	e := startEndpoint(t, func(w http.ResponseWriter, r request) {
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(must(strconv.Atoi(string(r.body))))
	})
	h := newHTTP(t, HTTPConfig{URL: e.URL})
	for want, statuses := range map[string][]int{
		"delivered": {200, 201, 202, 204, 299},
		"busy":      {401, 403, 429, 502, 503, 529},
		"rejected":  {400, 413, 415, 422},
		"attempt":   {101, 301, 302, 303, 304, 307, 308, 404, 408, 409, 410, 500, 504},
	} {
		for _, status := range statuses {
			m, before := one(), len(e.seen())
			m.Body = []byte(strconv.Itoa(status))
			err := h.Send(t.Context(), m)
			wantOutcome(t, err, want)
			if b, ok := errors.AsType[*BusyError](err); ok && b.RetryAfter != 2*time.Second {
				t.Errorf("%d: RetryAfter is %v, want 2s", status, b.RetryAfter)
			}
			if got := len(e.seen()) - before; got != 1 {
				t.Errorf("%d: %d requests, want 1", status, got)
			}
		}
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for value, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.001": time.Second, date(time.Minute): time.Minute,
		"": 0, "0": 0, "-1": 0, "soon": 0, "NaN": 0, "Inf": 0, "1.2.3": 0, date(-time.Minute): 0,
		"9999999999": time.Hour, strings.Repeat("9", 400): time.Hour, date(48 * time.Hour): time.Hour,
	} {
		if got := retryAfter(value, now); got != want {
			t.Errorf("retryAfter(%.20q) = %v, want %v", value, got, want)
		}
	}
}

func TestHTTPNeverRepeatsARequest(t *testing.T) {
	for name, body := range map[string][]byte{"with a body": []byte("body"), "without": nil} {
		t.Run(name, func(t *testing.T) {
			e := startEndpoint(t, func(w http.ResponseWriter, r request) {
				if r.Header.Get("X-Idempotency-Key") != "" {
					panic(http.ErrAbortHandler)
				}
			})
			h := newHTTP(t, HTTPConfig{URL: e.URL})
			batch := numbered("acme", 2)
			fatal := batch[1]
			fatal.Body, fatal.Headers = body, []Header{{Name: "X-Idempotency-Key", Value: []byte("hang up")}}
			// The first loss may be a stale connection. The second, though an idle one is at hand, is on a new one.
			for i, want := range []string{"busy", "attempt"} {
				mustDeliver(t, h, batch[0])
				warm := e.last().RemoteAddr
				wantOutcome(t, h.Send(t.Context(), fatal), want)
				if got := len(e.seen()); got != 2*(i+1) {
					t.Fatalf("%d requests after %d sends", got, 2*(i+1))
				}
				if reused := e.last().RemoteAddr == warm; reused != (i == 0) {
					t.Fatalf("send %d: reused is %v", i, reused)
				}
			}
			if got := e.last().Header.Get("Content-Length"); got != strconv.Itoa(len(body)) {
				t.Errorf("Content-Length is %q", got)
			}
		})
	}
}

func TestHTTPContextBoundsTheExchange(t *testing.T) {
	for status, want := range map[int]string{0: "attempt", 200: "delivered", 500: "attempt", 503: "busy"} {
		e := startEndpoint(t, func(w http.ResponseWriter, r request) {
			if status != 0 {
				w.WriteHeader(status)
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})
		h := newHTTP(t, HTTPConfig{URL: e.URL})
		// A slow machine can reach the time-out before the answer, so it grows until the answer is in time.
		var err error
		for timeout := 100 * time.Millisecond; timeout < time.Minute; timeout *= 2 {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			err = h.Send(ctx, one())
			cancel()
			if !isTimeout(err) || status == 0 && !errors.As(err, new(*BusyError)) {
				break
			}
		}
		wantOutcome(t, err, want)
	}
}

func TestHTTPReadsABoundedResponse(t *testing.T) {
	e := startEndpoint(t, func(w http.ResponseWriter, _ request) {
		for chunk := make([]byte, 4096); ; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	})
	mustDeliver(t, newHTTP(t, HTTPConfig{URL: e.URL}), one())
}

func TestHTTPFailureToConnectIsBusy(t *testing.T) {
	e := newEndpoint(t, nil)
	e.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	e.StartTLS()
	config := e.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	wantOutcome(t, newHTTP(t, HTTPConfig{URL: e.URL}).Send(t.Context(), one()), "busy")
	wantOutcome(t, newHTTP(t, HTTPConfig{URL: e.URL, TLS: config}).Send(t.Context(), one()), "busy")
	config.Certificates = e.TLS.Certificates
	mustDeliver(t, newHTTP(t, HTTPConfig{URL: e.URL, TLS: config}), one())

	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantOutcome(t, newHTTP(t, HTTPConfig{URL: "https://" + silent.Addr().String()}).Send(ctx, one()), "busy")
}

func TestHTTPKeepsConnectionsAndLetsNoTenantHoldUpAnother(t *testing.T) {
	const hanging = 100
	gate := make(chan struct{})
	e := startEndpoint(t, func(_ http.ResponseWriter, r request) {
		if r.Header.Get("Weir-Tenant") == "slow" {
			<-gate
		}
	})
	h := newHTTP(t, HTTPConfig{URL: e.URL, MaxConns: hanging + 1})
	for round := 1; round <= 2; round++ {
		var senders sync.WaitGroup
		for _, m := range numbered("slow", hanging) {
			senders.Go(func() {
				if err := h.Send(t.Context(), m); err != nil {
					t.Error(err)
				}
			})
		}
		waitFor(t, "the hanging requests", func() bool { return len(e.seen()) == round*(hanging+1)-1 })
		mustDeliver(t, h, one())
		for range hanging {
			gate <- struct{}{}
		}
		senders.Wait()
	}
	// Go discards a connection whose writer it does not hear from promptly, so a loaded machine loses a few.
	if got := e.conns.Load(); got <= hanging || got > hanging*3/2 {
		t.Errorf("%d connections for two rounds of %d requests", got, hanging+1)
	}
}

func TestHTTPHeaders(t *testing.T) {
	e := startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{URL: e.URL, Header: http.Header{"x-api-key": {" a:b, c\n"}}})
	m := Message{ID: "1", IdempotencyKey: "a\nb", Tenant: "ü 1%", Topic: "orders", Attempt: 3, Body: []byte("x")}
	for _, text := range []string{
		"content-type=text/plain", "traceparent=00-1", "tracestate=a", "baggage=b", "Twice=1", "twice=2",
		"Host=evil", "authorization=evil", "X-Api-Key=evil", "Weir-Attempt=9", "weir_tenant=evil", "Weir-Subject=evil",
		"Webhook-Signature=evil", "webhook-id=evil", "Connection=close, X-Hop", "X-Hop=1", "Transfer-Encoding=chunked",
		"Content-Length=9", "Expect=100-continue", "Proxy-Authorization=evil", "A B=1", "Control=\x01", "Split=1\r\nEvil: 1",
	} {
		name, value, _ := strings.Cut(text, "=")
		m.Headers = append(m.Headers, Header{Name: name, Value: []byte(value)})
	}
	m.Class = "ad 1"
	mustDeliver(t, h, m)
	want := http.Header{
		"Content-Type": {"text/plain"}, "Traceparent": {"00-1"}, "Tracestate": {"a"}, "Baggage": {"b"}, "Twice": {"1", "2"},
		"X-Api-Key": {"a:b, c"}, "Idempotency-Key": {"a%0Ab"}, "Weir-Tenant": {"%C3%BC%201%25"}, "Weir-Attempt": {"3"},
		"Weir-Class": {"ad%201"}, "Weir-Topic": {"orders"}, "Content-Length": {"1"}, "User-Agent": {"weir"},
	}
	if diff := cmp.Diff(want, e.last().Header); diff != "" || e.last().Host == "evil" {
		t.Errorf("host %s, headers:\n%s", e.last().Host, diff)
	}
}

func TestHTTPCarriesKeysAndTombstones(t *testing.T) {
	e := startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{URL: e.URL})
	for _, c := range []struct {
		key, body []byte
		want      string
	}{
		{[]byte("a \x00"), nil, `["a%20%00"] ["true"]`},
		{[]byte{}, []byte{}, `[""] []`},
		{nil, []byte("x"), `[] []`},
		{make([]byte, maxKeyBytes+1), []byte("x"), `[] []`},
	} {
		mustDeliver(t, h, Message{Tenant: "acme", Topic: "users", Key: c.key, Body: c.body})
		if got := fmt.Sprintf("%q %q", e.last().Header["Weir-Key"], e.last().Header["Weir-Null-Body"]); got != c.want {
			t.Errorf("key %.20q and body %q give %s, want %s", c.key, c.body, got, c.want)
		}
	}
}

func TestHTTPCarriesBinaryCloudEvents(t *testing.T) {
	e := startEndpoint(t, nil)
	h, m := newHTTP(t, HTTPConfig{URL: e.URL}), one()
	m.Headers = []Header{{Name: "ce_id", Value: []byte("1")}, {Name: "ce_subject", Value: []byte("Euro € \"5%\"\n")}}
	if mustDeliver(t, h, m); e.last().Header.Get("ce_id") != "1" {
		t.Errorf("what is no CloudEvent was renamed: %v", e.last().Header)
	}
	m.Headers = append(m.Headers, Header{Name: "ce_specversion", Value: []byte("1.0")})
	mustDeliver(t, h, m)
	for name, want := range map[string]string{"ce-id": "1", "ce-specversion": "1.0", "ce-subject": "Euro%20%E2%82%AC%20%225%25%22%0A", "ce_id": ""} {
		if got := e.last().Header.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestURLTemplate(t *testing.T) {
	for _, test := range []struct{ template, tenant, want string }{
		{"http://h.test/t/{tenant}/x?t={tenant}", "a/b?c&d=#e +", "http://h.test/t/a%2Fb%3Fc%26d%3D%23e%20%2B/x?t=a%2Fb%3Fc%26d%3D%23e%20%2B"},
		{"http://h.test/{tenant}/x", "..", "http://h.test/%2E%2E/x"},
		{"http://h.test/{tenant}/x", ".", "http://h.test/%2E/x"},
		{" HTTP://h.test/é é/{ Tenant }?a b\n", "../x", "http://h.test/%C3%A9%20%C3%A9/..%2Fx?a%20b"},
		{"https://{tenant}.h.test:8443/", "acme-1", "https://acme-1.h.test:8443/"},
		{"https://{tenant}.h.test/", "evil.test/", ""},
		{"https://{tenant}.h.test/", "a.b", ""},
		{"https://{tenant}.h.test/", "Acme", ""},
		{"https://{tenant}.h.test/", strings.Repeat("a", 64), ""},
	} {
		template := must(parseURLTemplate(test.template))
		if got, err := template.fill(test.tenant); test.want == "" {
			wantOutcome(t, err, "rejected")
		} else if err != nil || got.String() != test.want {
			t.Errorf("%q with %q is %v, %v, want %s", test.template, test.tenant, got, err, test.want)
		}
	}
}

func FuzzURLTemplate(f *testing.F) {
	f.Add("a/../b?c#d")
	template := must(parseURLTemplate("http://h.test/a/{tenant}/b?t={tenant}"))
	f.Fuzz(func(t *testing.T, tenant string) {
		u := must(url.Parse(must(template.fill(tenant)).String()))
		parts := strings.Split(u.EscapedPath(), "/")
		if len(parts) != 4 || must(url.PathUnescape(parts[2])) != tenant || len(u.Query()) != 1 || u.Query().Get("t") != tenant {
			t.Fatalf("%q gives %s", tenant, u)
		}
	})
}

func TestNewHTTPRefusesWithoutQuotingSecrets(t *testing.T) {
	const good = "http://h.test/"
	for i, config := range []HTTPConfig{
		{}, {URL: "h.test/s3cret"}, {URL: "ftp://h.test/s3cret"}, {URL: "http://u:s3cret@h.test/%zz"}, {URL: "http:///s3cret"},
		{URL: "http://{tenant}/s3cret"}, {URL: "http://h.test:{tenant}/"}, {URL: "http://{tenant}:s3cret@h.test/"},
		{URL: good + "{Tenant}/{subject}"}, {URL: good + "?key={s3cret}"},
		{URL: good, Header: http.Header{"Authorization: s3cret": {""}}},
		{URL: good, Header: http.Header{"Authorization": {"s3cret\nx"}}},
		{URL: good, Header: http.Header{"Weir-Tenant": {"s3cret"}}},
		{URL: good, SigningSecrets: []string{"s3cret!"}}, {URL: good, MaxConns: -1},
	} {
		if _, err := NewHTTP(config); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("config %d: %v", i, err)
		}
	}
}

func TestHTTPErrorsHoldNoSecrets(t *testing.T) {
	e := startEndpoint(t, func(w http.ResponseWriter, r request) {
		_, password, _ := r.BasicAuth()
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, "Cannot POST\n\x1b[2J %s %s %s %s %s", r.RequestURI, password, r.URL.Query().Get("key"),
			r.Header.Get("X-Token")[len("Bearer "):], strings.Repeat("long ", 500))
	})
	h := newHTTP(t, HTTPConfig{
		URL:    strings.Replace(e.URL, "//", "//user:s3cret-1@", 1) + "/hooks/s3cret-2?key=s3cret-3",
		Header: http.Header{"X-Token": {"Bearer s3cret-4"}},
	})
	answered := h.Send(t.Context(), one()).Error()
	if !strings.HasPrefix(answered, "HTTP 404 Not Found: Cannot POST") || len(answered) > 250 {
		t.Errorf("error is %q", answered)
	}
	if _, password, _ := e.last().BasicAuth(); password != "s3cret-1" {
		t.Errorf("the password arrived as %q", password)
	}
	e.Close()
	for _, text := range []string{answered, h.Send(t.Context(), one()).Error()} {
		if strings.Contains(text, "s3cret") || strings.ContainsAny(text, "\n\x1b") {
			t.Errorf("error is %q", text)
		}
	}
}

func TestWebhookURL(t *testing.T) {
	configured, own := startEndpoint(t, nil), startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{URL: configured.URL + "/all", Header: http.Header{"Authorization": {"Bearer ours"}}})
	for e, want := range map[*endpoint]string{configured: "Bearer ours", own: ""} {
		m := one()
		m.Webhook.URL = e.URL + "/own/{tenant}"
		mustDeliver(t, h, m)
		if r := e.last(); r.URL.Path != "/own/acme" || r.Header.Get("Authorization") != want {
			t.Errorf("%s got Authorization %q, want %q", r.URL, r.Header.Get("Authorization"), want)
		}
	}
	for _, broken := range []Webhook{{URL: "no URL"}, {Secrets: []string{"no secret!"}}} {
		m := one()
		m.Webhook = broken
		wantOutcome(t, h.Send(t.Context(), m), "busy")
	}
}

func TestWebhookSignatures(t *testing.T) {
	secrets := []string{"whsec_b2xkIHNlY3JldA==", "whsec_bmV3IHNlY3JldA==", "whsec_b3duIHNlY3JldA=="}
	e := startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{URL: e.URL, SigningSecrets: secrets[:2]})
	for _, test := range []struct{ own, valid []string }{{nil, secrets[:2]}, {secrets[2:], secrets[2:]}} {
		m := one()
		m.Webhook.Secrets, m.Headers = test.own, []Header{{Name: "webhook-timestamp", Value: []byte("1")}}
		mustDeliver(t, h, m)
		for _, secret := range secrets {
			err := must(webhooks.NewWebhook(secret)).Verify(e.last().body, e.last().Header)
			if (err == nil) != slices.Contains(test.valid, secret) {
				t.Errorf("signed with %q, verified with %s: %v", test.valid, secret, err)
			}
		}
	}
}
