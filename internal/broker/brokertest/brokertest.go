// Package brokertest is the contract suite that every broker adapter passes.
package brokertest

import (
	"context"
	"testing"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

// Shards is the number of shards that a Fixture's pool must have.
const Shards = 4

// patience bounds every wait. Only a failing test uses it up.
const patience = time.Minute

// Fixture is a new pool over an empty source, which it reads from the earliest message.
type Fixture struct {
	// Open returns another Broker for the pool. The suite closes it.
	Open func(t *testing.T) broker.Broker
	// Publish stores the messages' Headers and Body in the source, in order, always in the same
	// partition and stamped with the present time. It returns once they are durable.
	Publish func(t *testing.T, messages ...message.Message)
}

// Run checks the contract of package broker in parallel subtests, each on its own Fixture.
func Run(t *testing.T, newFixture func(t *testing.T) Fixture) {
	for name, test := range map[string]func(pool){
		"source keeps order and content":   sourceKeepsOrderAndContent,
		"source leaves no hole":            sourceLeavesNoHole,
		"source acknowledges after handle": sourceAcknowledgesAfterHandle,
		"source is shared or handed over":  sourceIsSharedOrHandedOver,
		"source rewinds":                   sourceRewinds,
		"inbox follows in order":           inboxFollowsInOrder,
		"inbox starts at a position":       inboxStartsAtPosition,
		"inbox trims":                      inboxTrims,
		"inbox takes the largest record":   inboxTakesLargestRecord,
		"delay log returns what it took":   delayReturnsWhatItTook,
		"delay log takes many records":     delayTakesManyRecords,
		"delay log takes large records":    delayTakesLargeRecords,
		"delay log trims":                  delayTrims,
		"delay log is surveyed":            delayIsSurveyed,
		"delete spares the source":         deleteSparesSource,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pool{T: t, fixture: newFixture(t)}
			p.Broker = p.open()
			test(p)
		})
	}
}

// pool is one test with its first Broker.
type pool struct {
	*testing.T
	broker.Broker
	fixture Fixture
}

func (p pool) open() broker.Broker {
	b := p.fixture.Open(p.T)
	p.Cleanup(b.Close)
	return b
}

func (p pool) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// Eventually fails the test unless the condition comes to hold.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Feed is a running Read or Follow.
type Feed[T any] struct {
	t      testing.TB
	items  chan T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func startFeed[T any](t testing.TB, run func(ctx context.Context, emit func(T) error) error) *Feed[T] {
	ctx, cancel := context.WithCancel(t.Context())
	f := &Feed[T]{t: t, items: make(chan T, 1<<14), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(f.done)
		f.err = run(ctx, func(item T) error {
			select {
			case f.items <- item:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	t.Cleanup(f.Stop)
	return f
}

// Take waits for the next n items.
func (f *Feed[T]) Take(n int) []T {
	f.t.Helper()
	got := make([]T, 0, n)
	for timeout := time.After(patience); len(got) < n; {
		select {
		case item := <-f.items:
			got = append(got, item)
		case <-f.done:
			if len(f.items) == 0 {
				f.t.Fatalf("ended after %d of %d items: %v", len(got), n, f.err)
			}
		case <-timeout:
			f.t.Fatalf("got %d of %d items", len(got), n)
		}
	}
	return got
}

// Wait returns the error that the call ends with.
func (f *Feed[T]) Wait() error {
	f.t.Helper()
	select {
	case <-f.done:
	case <-time.After(patience):
		f.t.Fatal("the call did not return")
	}
	return f.err
}

// Stop ends the call's context and waits for it to return.
func (f *Feed[T]) Stop() {
	f.t.Helper()
	f.cancel()
	_ = f.Wait()
}

// Read starts a Read that accepts every message.
func Read(t testing.TB, b broker.Broker) *Feed[message.Message] {
	return ReadThen(t, b, func(context.Context) error { return nil })
}

// ReadThen starts a Read whose handler passes a batch on and then returns what then returns.
func ReadThen(t testing.TB, b broker.Broker, then func(context.Context) error) *Feed[message.Message] {
	return startFeed(t, func(ctx context.Context, emit func(message.Message) error) error {
		return b.Source().Read(ctx, func(ctx context.Context, batch []message.Message) error {
			for _, m := range batch {
				if err := emit(m); err != nil {
					return err
				}
			}
			return then(ctx)
		})
	})
}

// Entry is an inbox record in its place.
type Entry struct {
	At     broker.Position
	Record []byte
}

// Follow starts a Follow that accepts every record.
func Follow(t testing.TB, b broker.Broker, shard int, from broker.Position) *Feed[Entry] {
	return startFeed(t, func(ctx context.Context, emit func(Entry) error) error {
		return b.Inbox().Follow(ctx, shard, from, func(at broker.Position, record []byte) error {
			return emit(Entry{at, record})
		})
	})
}

// WaitForLag waits until the source's lag is want.
func WaitForLag(t testing.TB, b broker.Broker, want int64) {
	t.Helper()
	Eventually(t, "the lag is as expected", func() bool {
		lag, err := b.Source().Lag(t.Context())
		return err == nil && lag == want
	})
}

func plus(at broker.Position, n int64) broker.Position {
	at.Offset += n
	return at
}

func inAnotherLog(at broker.Position) broker.Position {
	at.Log++
	return at
}
