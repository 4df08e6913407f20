// Package engine is the worker's loop. It wires the parts in the folders below, which decide and do
// no I/O, to package errand, which does all I/O and decides nothing.
//
// All state belongs to one goroutine, the loop. An errand's outcome comes back to it as a function
// to call. So nothing here is locked, and a tenant's order needs no more than the order of its lane.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// Config is everything a worker runs with. All fields are required but Receipts, MaxCalls,
// BusyScope, Pack, Observer, Joined, Now and Check.
type Config struct {
	Store  store.Worker
	Broker broker.Broker
	Sink   delivery.Sink
	// NeedURL makes a tenant wait until a rule gives it a URL.
	NeedURL bool
	// Receipts, if set, has to keep a message's receipts before the message is done.
	Receipts receipt.Writer
	Pool     store.Pool
	Info     store.WorkerInfo
	Extract  extract.Rules
	Health   *health.Board
	Observer Observer
	Log      *slog.Logger
	// Joined is called each time the pool has admitted the worker. Rules that it stores apply from the first send.
	Joined func(context.Context) error

	// Slots is how many calls may be in flight. Calls that linger raise that, up to MaxCalls.
	Slots, MaxCalls int
	// BusyScope is who waits after a busy answer that names no scope.
	BusyScope     delivery.Scope
	Buffer        int64
	Hold          time.Duration
	SinkTimeout   time.Duration
	MaxAttempts   int
	DrainTimeout  time.Duration
	DelayMaxBytes int64
	Retention     store.Retention
	// Pack has a lane's messages share delay records, once the pool's format allows it.
	Pack bool
	// RowRate is how many rows a second a worker writes only to keep counters and status fresh.
	RowRate int
	// ManyLanes is the number above which a worker keeps an idle lane in memory only until it is stored.
	ManyLanes int
	// Now, if set, stands in for the machine's clocks: its time of day, and how long it has been awake.
	Now func() (wall time.Time, awake time.Duration)
	// Check, if set, has the loop recompute its invariants after each step, and is told of the
	// first that does not hold. It is slow, and meant for tests.
	Check func(violation error)
}

// Observer is told what a worker does. Its methods must be quick and safe for concurrent use.
type Observer interface {
	// Sent reports one call of the sink: "delivered", "skipped", "busy", "rejected" or "failed".
	Sent(outcome string, took time.Duration)
	// Started reports how long after intake a message was first sent, if nothing of its tenant's
	// own, such as a limit or a pause, held it.
	Started(latency time.Duration)
	// Committed reports a commit, and what it added to the counters.
	Committed(took time.Duration, added store.Counters)
}

type noObserver struct{}

func (noObserver) Sent(string, time.Duration)              {}
func (noObserver) Started(time.Duration)                   {}
func (noObserver) Committed(time.Duration, store.Counters) {}

// joining is the health board's part for a worker that holds no session.
const joining = "starting"

// Run works until ctx ends, then hands its leases over. A worker whose leases are taken joins
// again, as if it had been restarted.
func Run(ctx context.Context, cfg Config) error {
	if cfg.Observer == nil {
		cfg.Observer = noObserver{}
	}
	cfg.Health.Note(joining, "not in the pool")
	for ctx.Err() == nil {
		s, err := join(ctx, cfg)
		var changed *poolChangedError
		if errors.As(err, &changed) || errors.Is(err, store.ErrNewerPool) {
			return err
		}
		if ctx.Err() != nil && err != nil {
			break
		}
		cfg.Health.Report("store", err)
		if err != nil {
			wait.For(ctx, time.Second)
			continue
		}
		if err := s.run(ctx); !errors.Is(err, store.ErrFenced) {
			return err
		}
		cfg.Log.Warn("the leases were taken over; joining again")
	}
	return nil
}

type poolChangedError struct{}

func (*poolChangedError) Error() string {
	return "the pool was changed, rewound or deleted since this worker started; restart it"
}

func join(ctx context.Context, cfg Config) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, errand.Timeout)
	defer cancel()
	stored, created, err := cfg.Store.Define(ctx, cfg.Pool.Definition)
	if err != nil {
		return nil, fmt.Errorf("read the pool: %w", err)
	}
	if created || stored != cfg.Pool {
		return nil, &poolChangedError{}
	}
	// A worker that cannot read the rules must not join: the others would set shards aside for it.
	rules, version, err := cfg.Store.Rules(ctx, 0)
	if err != nil {
		return nil, fmt.Errorf("read policies: %w", err)
	}
	asked := time.Now()
	id, view, err := cfg.Store.Join(ctx, cfg.Pool, cfg.Info)
	if err != nil {
		return nil, fmt.Errorf("join the pool: %w", err)
	}
	s := newSession(ctx, cfg, id, view, asked)
	if cfg.Joined != nil {
		if err = cfg.Joined(ctx); err == nil {
			rules, version, err = cfg.Store.Rules(ctx, 0)
		}
		if err != nil {
			// If this fails too, the session expires.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveGrace)
			defer cancel()
			_, _ = cfg.Store.Commit(ctx, &store.Commit{Worker: id, Number: 1, Leave: true})
			return nil, fmt.Errorf("prepare the policies: %w", err)
		}
	}
	s.setRules(rules, version)
	return s, nil
}
