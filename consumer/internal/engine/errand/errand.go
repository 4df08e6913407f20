// Package errand is all that a worker does beside its loop: every goroutine, and every call of the
// broker, the store and the sink.
//
// The loop starts an errand with plain values, and with a function to call, on the loop again,
// with the outcome. This package cannot name a lane, so nothing here can race with one.
package errand

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/store"
)

const (
	// Timeout bounds a call of the broker or the store, so that a silent connection is given up.
	Timeout = 15 * time.Second
	// RetryAfter is the pause after such a call has failed.
	RetryAfter = 500 * time.Millisecond
	// queuedEvents is how many outcomes may wait for the loop.
	queuedEvents = 1024
)

// Config is what errands are run with.
type Config struct {
	Store    store.Worker
	Broker   broker.Broker
	Sink     delivery.Sink
	Receipts receipt.Writer
	Health   *health.Board
	Log      *slog.Logger
	Pool     store.Pool
	Extract  extract.Rules
	Worker   store.WorkerID
	Clock    *Clock

	TTL, SinkTimeout time.Duration
	DelayMaxBytes    int64
	Retention        store.Retention
}

// Runner runs one session's errands. Its methods are for the loop alone.
type Runner struct {
	cfg Config
	// Each of these is the sink, if it is of that kind.
	batchSink delivery.BatchSink
	mixedSink delivery.MixedSink
	ctx       context.Context
	cancel    context.CancelFunc
	events    chan func()
	running   sync.WaitGroup
	gate      gate
	lead      lead
	// calls hands a call of the sink to a goroutine that has ended its last.
	calls chan func()
	// listing is full while a shard lists its dormant tenants. loading counts the shards that are being read.
	listing chan struct{}
	loading atomic.Int32
}

// New returns a runner whose errands have the values of ctx, and last until Close.
func New(ctx context.Context, cfg Config) *Runner {
	r := &Runner{cfg: cfg, events: make(chan func(), queuedEvents), gate: gate{clock: cfg.Clock}, listing: make(chan struct{}, 1)}
	r.ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	r.calls = make(chan func())
	r.batchSink, _ = cfg.Sink.(delivery.BatchSink)
	r.mixedSink, _ = cfg.Sink.(delivery.MixedSink)
	return r
}

// Events has the functions that the loop must call.
func (r *Runner) Events() <-chan func() { return r.events }

// Close ends all errands, and waits for them.
func (r *Runner) Close() {
	r.cancel()
	close(r.calls)
	r.running.Wait()
}

// Batches reports whether the sink takes batches.
func (r *Runner) Batches() bool { return r.batchSink != nil }

// PerTenant reports whether the delay log keeps each tenant's records apart.
func (r *Runner) PerTenant() bool { return r.cfg.Broker.Delay().PerTenant() }

// post has the loop call event, unless the session ends first.
func (r *Runner) post(event func()) {
	select {
	case r.events <- event:
	case <-r.ctx.Done():
	}
}

// spawn does work once, within Timeout, and shows how it went under that part of the health board.
func spawn[T any](ctx context.Context, r *Runner, part string, work func(context.Context) (T, error), then func(T, error)) {
	r.running.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		result, err := work(ctx)
		r.report(ctx, part, err)
		r.post(func() { then(result, err) })
	})
}

// report puts the outcome of I/O on the health board, unless it was cancelled on purpose.
// I/O that is needed is tried again, so a problem that is not reported again has gone with the need.
func (r *Runner) report(ctx context.Context, part string, err error) {
	if part != "" && !errors.Is(ctx.Err(), context.Canceled) {
		r.cfg.Health.ReportFor(part, err, Timeout+5*time.Second)
	}
}

// stream runs a reader that returns only when it fails. An idle one shows that it works by lasting.
func (r *Runner) stream(ctx context.Context, part string, read func() error) {
	working := time.AfterFunc(2*RetryAfter, func() { r.report(ctx, part, nil) })
	err := read()
	working.Stop()
	r.report(ctx, part, err)
}
