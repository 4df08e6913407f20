package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// arrival is a message as an independent reader finds it at the destination.
type arrival struct {
	tenant, idempotencyKey, trace string
	body                          []byte
}

// fixture is a sink on a real server.
type fixture struct {
	sink Sink
	// arrivals returns all that the destination holds, in its order.
	arrivals func() []arrival
	// poison turns a message into one that the destination never takes. It is nil if there is none.
	poison func(*Message)
	// takeDown makes the destination unavailable.
	takeDown func()
}

var fixtures = map[string]func(testing.TB) fixture{
	"http": httpFixture, "nats": natsFixture, "nats atomic": atomicNATSFixture, "kafka": kafkaFixture,
	"postgres": postgresFixture, "pgbouncer": bouncerFixture, "writer": writerFixture,
}

func TestContract(t *testing.T) {
	cases := map[string]func(*testing.T, fixture){
		"tenants keep their order":    tenantsKeepTheirOrder,
		"foreign bytes survive":       foreignBytesSurvive,
		"large batch":                 largeBatchArrives,
		"nothing overtakes a failure": nothingOvertakesAFailure,
		"ended context sends nothing": endedContextSendsNothing,
		"unavailable is busy":         unavailableIsBusy,
	}
	for sink, start := range fixtures {
		for name, run := range cases {
			if sink == "writer" && name == "nothing overtakes a failure" {
				continue // a Writer takes every message
			}
			t.Run(sink+"/"+name, func(t *testing.T) {
				t.Parallel()
				run(t, start(t))
			})
		}
	}
}

func tenantsKeepTheirOrder(t *testing.T, f fixture) {
	tenants := []string{"acme", ">", "*", "a.b", "a b", "клиент", "100%", `'"\{,}`, "..", "NULL"}
	var senders sync.WaitGroup
	for _, tenant := range tenants {
		senders.Go(func() {
			for batch := range slices.Chunk(numbered(tenant, 75), 70) {
				if n, err := deliver(t.Context(), f.sink, batch); n != len(batch) || err != nil {
					t.Errorf("%s: delivered %d of %d: %v", tenant, n, len(batch), err)
				}
			}
		})
	}
	senders.Wait()
	got := f.arrivals()
	for _, tenant := range tenants {
		wantArrivals(t, got, tenant, numbered(tenant, 75))
	}
}

func foreignBytesSurvive(t *testing.T, f fixture) {
	batch := numbered("acme", 70)
	batch[0].Body = nil
	batch[1].Body = []byte("\x00\xff\r\n\x1b[2J")
	batch[2].Headers = append(batch[2].Headers, Header{Name: "a b\x00\xff", Value: []byte("\r\n\x00\xff")}, Header{Name: "", Value: nil})
	batch[3].Headers = append(batch[3].Headers, Header{Name: "Weir-Tenant", Value: []byte("evil")}, Header{Name: "idempotency-key", Value: []byte(" ")})
	for i := range batch {
		batch[i].Key, batch[i].Subject = []byte("\x00\xff"), "in.\x00\xff"
	}
	batch[5].IdempotencyKey = strings.Repeat("long", 1000)
	mustDeliver(t, f.sink, batch...)
	wantArrivals(t, f.arrivals(), "acme", batch)
}

func largeBatchArrives(t *testing.T, f fixture) {
	batch := numbered("acme", 20)
	for i := range batch {
		batch[i].Body = bytes.Repeat([]byte{byte('a' + i)}, 220<<10)
	}
	mustDeliver(t, f.sink, batch...)
	wantArrivals(t, f.arrivals(), "acme", batch)
}

func nothingOvertakesAFailure(t *testing.T, f fixture) {
	batch := numbered("acme", 70)
	f.poison(&batch[17])
	var neighbour sync.WaitGroup
	neighbour.Go(func() {
		for _, m := range numbered("other", 20) {
			if err := f.sink.Send(t.Context(), m); err != nil {
				t.Errorf("another tenant's message: %v", err)
			}
		}
	})
	n, err := deliver(t.Context(), f.sink, batch)
	neighbour.Wait()
	if n != 17 {
		t.Errorf("delivered %d, want 17", n)
	}
	wantOutcome(t, err, "rejected")
	got := f.arrivals()
	wantArrivals(t, got, "acme", batch[:17])
	wantArrivals(t, got, "other", numbered("other", 20))
}

func endedContextSendsNothing(t *testing.T, f fixture) {
	batch := numbered("acme", 71)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if n, err := deliver(ctx, f.sink, batch[:70]); n != 0 || !errors.Is(err, context.Canceled) {
		t.Errorf("got %d, %v, want 0 and the context's error", n, err)
	}
	mustDeliver(t, f.sink, batch[70])
	wantArrivals(t, f.arrivals(), "acme", batch[70:])
}

func unavailableIsBusy(t *testing.T, f fixture) {
	batch := numbered("acme", 3)
	if answer, err := call(t, f.sink, batch[0]); err != nil || answer.Unsent {
		t.Fatalf("%+v, %v", answer, err)
	}
	f.takeDown()
	for _, m := range batch[1:] {
		wantOutcome(t, f.sink.Send(t.Context(), m), "busy")
	}
}

func numbered(tenant string, count int) []Message {
	batch := make([]Message, count)
	for i := range batch {
		id := fmt.Sprintf("%x-%d", tenant, i)
		batch[i] = Message{
			ID: id, IdempotencyKey: "key-" + id, Tenant: tenant, Subject: "in.orders", Attempt: 1,
			Body: fmt.Appendf(nil, "body %d", i), Headers: []Header{{Name: "Traceparent", Value: []byte("trace-" + id)}},
		}
	}
	return batch
}

func one() Message { return numbered("acme", 1)[0] }

// deliver sends batch as a worker with concurrency 1 would.
func deliver(ctx context.Context, s Sink, batch []Message) (int, error) {
	if b, ok := s.(BatchSink); ok {
		return b.SendBatch(ctx, batch)
	}
	for i, m := range batch {
		if err := s.Send(ctx, m); err != nil {
			return i, err
		}
	}
	return len(batch), nil
}

func mustDeliver(t testing.TB, s Sink, batch ...Message) {
	t.Helper()
	if n, err := deliver(t.Context(), s, batch); n != len(batch) || err != nil {
		t.Fatalf("delivered %d of %d: %v", n, len(batch), err)
	}
}

func wantArrivals(t *testing.T, all []arrival, tenant string, want []Message) {
	t.Helper()
	got := slices.DeleteFunc(slices.Clone(all), func(a arrival) bool { return a.tenant != tenant })
	if len(got) != len(want) {
		t.Fatalf("%s: %d messages arrived, want %d", tenant, len(got), len(want))
	}
	for i, m := range want {
		if a := got[i]; a.idempotencyKey != m.IdempotencyKey || a.trace != "trace-"+m.ID || !bytes.Equal(a.body, m.Body) {
			t.Fatalf("%s: arrival %d is %.40q, %.40q, %.40q, want message %s", tenant, i, a.idempotencyKey, a.trace, a.body, m.ID)
		}
	}
}

func wantOutcome(t *testing.T, err error, want string) {
	t.Helper()
	got := "attempt"
	switch {
	case err == nil:
		got = "delivered"
	case errors.As(err, new(*BusyError)):
		got = "busy"
	case errors.As(err, new(*RejectedError)):
		got = "rejected"
	}
	if got != want {
		t.Fatalf("outcome is %s (%v), want %s", got, err, want)
	}
}

// must is for set-up that only a broken test environment fails.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func waitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
