package demo

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/testkit/natstest"
)

var quiet = slog.New(slog.DiscardHandler)

// counter is a publisher that is down until a time.
type counter struct {
	downUntil time.Time
	counts    map[string]int64
	largest   int
}

func (c *counter) publish(_ context.Context, events []event) error {
	if wait := time.Until(c.downUntil); wait > 0 {
		time.Sleep(wait)
		return errors.New("down")
	}
	c.largest = max(c.largest, len(events))
	for _, e := range events {
		c.counts[e.tenant]++
	}
	return nil
}

func (*counter) close() {}

func TestTrafficEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, start := &counter{counts: map[string]int64{}}, time.Now()
		Flood.play(t.Context(), out, quiet)
		if took := time.Since(start); took != Length || out.counts[Flooder] != 144_000 || out.counts["acme"] != 72_000 {
			t.Errorf("published %v in %v", out.counts, took)
		}
	})
}

func TestAnOutageIsNotMadeUpFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &counter{counts: map[string]int64{}, downUntil: time.Now().Add(Length - time.Minute)}
		if Flood.play(t.Context(), out, quiet); out.largest == 0 || out.largest > 200 {
			t.Errorf("the largest batch after the outage has %d messages", out.largest)
		}
	})
}

func TestEachFloodDrainsBeforeTheNext(t *testing.T) {
	for _, tenant := range Flood.flows {
		if got, most := tenant.due(round), int64(Limit*round.Seconds()); got >= most {
			t.Errorf("%s publishes %d while its limit passes %d", tenant.tenant, got, most)
		}
	}
}

// The demo heeds no mistake in a sink's settings, so this is where one shows.
func TestEachScenarioIsSetUpAsAWorkerCouldBe(t *testing.T) {
	d := Demo{receiverURL: "http://127.0.0.1:1"}
	for _, s := range scenarios {
		variables := settings.Unset()
		own := map[string]string{"WEIR_DATABASE_URL": "postgres://127.0.0.1:1/weir", "WEIR_NATS_STREAM": "DEMO"}
		for name, value := range s.variables {
			own[name] = d.Fill(value)
		}
		unknown := variables.Set(own)
		if loaded, err := variables.Check(settings.Worker); err != nil || len(unknown)+len(loaded.Warnings) > 0 {
			t.Errorf("%s: %v %v %q", s.Name, err, unknown, loaded.Warnings)
		}
	}
}

func TestTheProviderLimitsItsAccountAndLogsOneLineARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		rc := NewReceiver(llm, &log)
		post := func(body string) *httptest.ResponseRecorder {
			r, w := httptest.NewRequest("POST", "/v1/messages", strings.NewReader(body)), httptest.NewRecorder()
			r.Header.Set("Weir-Tenant", "a%0Ab")
			r.Header.Set("X-Api-Key", "any")
			rc.ServeHTTP(w, r)
			return w
		}
		if got := post("no\n\x1b[2Jprompt").Code; got != 400 || !strings.HasSuffix(log.String(), " 400 /v1/messages a b no  [2Jprompt\n") {
			t.Errorf("answered %d, and logged %q", got, &log)
		}
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() { post(llm.Sample) })
		}
		callers.Wait()
		if w := post(llm.Sample); w.Code != 429 || w.Header().Get("Retry-After") != "10" || rc.TalliesOf("a\nb")[0].Accepted != 100 {
			t.Errorf("call 101 got %d %v, after %+v", w.Code, w.Header(), rc.Tallies())
		}
		time.Sleep(10 * time.Second)
		if w := post(llm.Sample); w.Code != 200 {
			t.Errorf("after the wait: %d", w.Code)
		}
	})
}

func TestReceiverRefusesOnceAndMeasuresWaits(t *testing.T) {
	rc := NewReceiver(Flood, io.Discard)
	post := func(number int, waited time.Duration) int {
		r, w := httptest.NewRequest("POST", "/", nil), httptest.NewRecorder()
		r.Header.Set("Weir-Tenant", Refuser)
		r.Header.Set(numberHeader, strconv.Itoa(number))
		r.Header.Set(sentHeader, strconv.FormatInt(time.Now().Add(-waited).UnixMicro(), 10))
		rc.ServeHTTP(w, r)
		return w.Code
	}
	synctest.Test(t, func(t *testing.T) {
		got := [3]int{post(1, 3*time.Second), post(2, time.Hour), post(2, time.Second)}
		if want := [3]int{204, 422, 204}; got != want {
			t.Errorf("answered %v, want %v", got, want)
		}
	})
	want := Tally{Tenant: Refuser, Accepted: 2, Refused: 1, Timed: 2, LastWait: 1, MeanWait: 2, LongestWait: 3}
	if got := rc.TalliesOf(Refuser)[0]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPublishingYourOwn(t *testing.T) {
	out, mux := &counter{counts: map[string]int64{}}, http.NewServeMux()
	mux.Handle("POST /{tenant...}", publishHandler(out))
	for _, c := range []struct {
		path, body, site string
		want             int
	}{
		{"/a/b%20c", "hello", "", http.StatusOK},
		{"/", "hello", "", http.StatusBadRequest},
		{"/a%0Ab", "hello", "", http.StatusBadRequest},
		{"/large", strings.Repeat("x", maxOwnBody+1), "", http.StatusRequestEntityTooLarge},
		{"/page", "hello", "cross-site", http.StatusForbidden},
	} {
		r, w := httptest.NewRequest("POST", "http://localhost"+c.path, strings.NewReader(c.body)), httptest.NewRecorder()
		r.Header.Set("Sec-Fetch-Site", c.site)
		if mux.ServeHTTP(w, r); w.Code != c.want {
			t.Errorf("%s: %d %s, want %d", c.path, w.Code, w.Body, c.want)
		}
	}
	if len(out.counts) != 1 || out.counts["a/b c"] != 1 {
		t.Errorf("published %v", out.counts)
	}
}

func TestOnlyTheUsualAddressGivesWay(t *testing.T) {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	taken := listener.Addr().String()
	if got, err := chooseAddress("", taken); err != nil || got == taken || !strings.HasPrefix(got, "127.0.0.1:") {
		t.Errorf("with the usual address taken: %q, %v", got, err)
	}
	if _, err := chooseAddress(taken, anyLoopbackPort); err == nil || !strings.Contains(err.Error(), "WEIR_HTTP_ADDR") {
		t.Errorf("with the given address taken: %v", err)
	}
}

func TestAnExistingStreamIsUsedAsItIs(t *testing.T) {
	server := natstest.Start(t)
	stream, err := server.JetStream(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "OWN", Subjects: []string{"orders.*.>"}})
	if err != nil {
		t.Fatal(err)
	}
	out, err := openNATS(t.Context(), settings.NATS{URL: settings.Secret(server.URL()), Stream: "OWN"}, quiet)
	if err != nil {
		t.Fatal(err)
	}
	defer out.close()
	if err := out.publish(t.Context(), Flood.eventsBetween(0, time.Second)); err != nil {
		t.Fatal(err)
	}
	info, err := stream.Info(t.Context())
	if err != nil || info.State.Msgs != 636 || info.Config.MaxAge != 0 {
		t.Errorf("the stream is %+v, %v", info, err)
	}
}
