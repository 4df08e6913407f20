package consumer_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type printed struct {
	text string
	at   time.Time
}

// printer hands the test each line that the example prints.
type printer chan printed

func (p printer) Write(line []byte) (int, error) {
	p <- printed{string(line), time.Now()}
	return len(line), nil
}

// startServers points the environment at a new database and a new stream.
func startServers(t *testing.T) (*natstest.Server, jetstream.JetStream) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "WEIR_") && !strings.HasPrefix(name, "WEIR_TEST_") {
			t.Setenv(name, "")
		}
	}
	server := natstest.Start(t)
	js := server.JetStream(t)
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "MAIL", Subjects: []string{"mail"}}); err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{
		"WEIR_DATABASE_URL": pgtest.URL(t), "WEIR_NATS_URL": server.URL(), "WEIR_NATS_STREAM": "MAIL",
		"WEIR_DEFAULT_LIMIT": "20/s leaky", "WEIR_DEFAULT_CONCURRENCY": "1",
		"WEIR_HTTP_ADDR": "127.0.0.1:0", "WEIR_LOG_LEVEL": "warn",
	} {
		t.Setenv(name, value)
	}
	return server, js
}

// wantNoLeak first stops the in-process server, whose goroutines are not the worker's. A connection
// that the worker left open would keep trying to reconnect.
func wantNoLeak(t *testing.T, server *natstest.Server, before goleak.Option) {
	server.Stop()
	err := goleak.Find(before)
	for deadline := time.Now().Add(5 * time.Second); err != nil && time.Now().Before(deadline); {
		err = goleak.Find(before)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestExampleDeliversInOrderAndAtPace(t *testing.T) {
	// Each tenant has three seconds' worth, so most of it passes through the delay log.
	const each, gap, tolerance = 60, 50 * time.Millisecond, 5 * time.Millisecond
	tenants := []string{"acme", "globex"}
	server, js := startServers(t)
	publish := func(tenant, body string) {
		msg := &nats.Msg{Subject: "mail", Header: nats.Header{"Tenant": {tenant}}, Data: []byte(body)}
		if _, err := js.PublishMsg(t.Context(), msg); err != nil {
			t.Fatal(err)
		}
	}
	publish("acme", "not JSON")
	for i := range each {
		for _, tenant := range tenants {
			publish(tenant, fmt.Sprintf(`{"to": "%d"}`, i))
		}
	}

	js.Conn().Close()
	before := goleak.IgnoreCurrent()
	lines, stopped := make(printer, 4*each), make(chan error, 1)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	go func() { stopped <- deliverMail(ctx, lines) }()

	sent := map[string][]time.Time{}
	for range each * len(tenants) {
		select {
		case line := <-lines:
			var tenant, to string
			if _, err := fmt.Sscanf(line.text, "%q mails %q", &tenant, &to); err != nil || to != fmt.Sprint(len(sent[tenant])) {
				t.Errorf("got %q, want the tenant's mail %d", line.text, len(sent[tenant]))
			}
			sent[tenant] = append(sent[tenant], line.at)
		case err := <-stopped:
			t.Fatalf("the worker stopped with %v, after %d and %d mails", err, len(sent["acme"]), len(sent["globex"]))
		}
	}
	stop()
	if err := <-stopped; err != nil || len(lines) > 0 {
		t.Errorf("the worker stopped with %v, and %d mails too many", err, len(lines))
	}
	wantNoLeak(t, server, before)

	for tenant, times := range sent {
		gaps := make([]time.Duration, len(times)-1)
		for i := range gaps {
			gaps[i] = times[i+1].Sub(times[i])
		}
		slices.Sort(gaps)
		// A busy machine delays single sends, which leaves the median alone.
		if median := gaps[len(gaps)/2]; median < gap-tolerance || median > 3*gap {
			t.Errorf("%s: the median gap is %v, want about %v", tenant, median, gap)
		}
	}
	wantHandedOver(t, store.Counters{Delivered: int64(each * len(tenants)), Dead: 1})
}

// wantHandedOver checks that the worker committed its work and left the pool.
func wantHandedOver(t *testing.T, want store.Counters) {
	db, err := postgres.Open(os.Getenv("WEIR_DATABASE_URL"), "default")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if got, err := db.Totals(t.Context()); err != nil || got.Delivered != want.Delivered || got.Dead != want.Dead || got.Deferred == 0 {
		t.Errorf("totals are %+v, %v; want %d delivered, %d dead and some deferred", got, err, want.Delivered, want.Dead)
	}
	if view, err := db.View(t.Context()); err != nil || len(view.Workers) > 0 {
		t.Errorf("the pool still has the workers %+v, %v", view.Workers, err)
	}
}

func TestExampleReturnsAnOperatorsMistake(t *testing.T) {
	server, js := startServers(t)
	t.Setenv("WEIR_NATS_STREAM", "MISSING")
	js.Conn().Close()
	before := goleak.IgnoreCurrent()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	if err := deliverMail(ctx, make(printer)); err == nil || !strings.Contains(err.Error(), "WEIR_NATS_STREAM") {
		t.Errorf("got %v, want an error that names WEIR_NATS_STREAM", err)
	}
	wantNoLeak(t, server, before)
}
