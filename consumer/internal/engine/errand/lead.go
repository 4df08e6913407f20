package errand

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/consumer/internal/intake"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

const (
	checkEvery = 3 * time.Second
	lagEvery   = 2 * time.Second
	pruneEvery = time.Minute
)

// lead runs a worker's jobs that belong to no shard: intake and, with the lead's lease, the rest.
type lead struct {
	intake *intake.Intake
	// ctx ends when the worker starts to leave, and readers then finish.
	ctx     context.Context
	stop    context.CancelFunc
	readers sync.WaitGroup
	// replay wakes the reader of replayed dead letters.
	replay chan struct{}
	// shards are those of the latest view, and lag is the latest measurement.
	shards atomic.Pointer[[]store.ShardRow]
	lag    atomic.Pointer[store.Lag]
}

// Start begins the jobs that every worker does.
func (r *Runner) Start() {
	ld := &r.lead
	ld.ctx, ld.stop = context.WithCancel(r.ctx)
	ld.replay = make(chan struct{}, 1)
	ld.intake = &intake.Intake{
		Broker: r.cfg.Broker, Store: r.cfg.Store, Pool: r.cfg.Pool, Rules: r.cfg.Extract, Admit: r.gate.admit, Log: r.cfg.Log,
		Portion: r.cfg.DelayMaxBytes / 8, Now: func() time.Time { return r.cfg.Clock.now().Time() },
	}
	r.running.Go(func() { r.every(checkEvery, "broker", r.cfg.Broker.Check) })
	if !r.cfg.Broker.Source().Leased() {
		r.startReader(r.readSource)
	}
}

// Lead takes the shards of each view that shows this worker as the lead. The first call begins the lead's jobs.
func (r *Runner) Lead(shards []store.ShardRow) {
	if r.lead.shards.Swap(&shards) != nil || r.lead.ctx.Err() != nil {
		return
	}
	r.cfg.Log.Info("leading the pool")
	if r.cfg.Broker.Source().Leased() {
		r.startReader(r.readSource)
	}
	r.startReader(r.readReplays)
	r.running.Go(func() { r.every(lagEvery, "lag", r.measureLag) })
	r.running.Go(func() {
		r.every(pruneEvery, "pruning", func(ctx context.Context) error { return r.cfg.Store.Prune(ctx, r.cfg.Retention) })
	})
}

// AllowClasses has intake give messages their classes from now on.
func (r *Runner) AllowClasses() { r.lead.intake.Classes.Store(true) }

// Lag is nil until this worker has measured it, as the lead.
func (r *Runner) Lag() *store.Lag { return r.lead.lag.Load() }

// LookForReplays has the lead read the dead letters that were asked back.
func (r *Runner) LookForReplays() {
	select {
	case r.lead.replay <- struct{}{}:
	default:
	}
}

func (r *Runner) startReader(read func(ctx context.Context)) {
	r.lead.readers.Add(1)
	r.running.Go(func() {
		defer r.lead.readers.Done()
		read(r.lead.ctx)
	})
}

// StopIntake ends those jobs. Another intake must not start before then is called.
func (r *Runner) StopIntake(then func()) {
	r.lead.stop()
	r.running.Go(func() {
		r.lead.readers.Wait()
		r.post(then)
	})
}

// readSource reads only while the lease holds. A worker that is cut off from the store must not
// disturb the next intake, nor keep partitions that it cannot serve.
func (r *Runner) readSource(ctx context.Context) {
	for {
		r.gate.whileLeased(ctx, func(ctx context.Context) {
			r.stream(ctx, "source", func() error { return r.cfg.Broker.Source().Read(ctx, r.takeIn) })
		})
		if !wait.For(ctx, RetryAfter) {
			return
		}
	}
}

func (r *Runner) takeIn(ctx context.Context, batch []message.Message) error {
	err := r.lead.intake.Handle(ctx, batch)
	r.report(ctx, "intake", err)
	return err
}

func (r *Runner) readReplays(ctx context.Context) {
	for {
		err := r.lead.intake.Replay(ctx)
		r.report(ctx, "replay", err)
		if err != nil && wait.For(ctx, RetryAfter) {
			continue
		}
		select {
		case <-r.lead.replay:
		case <-ctx.Done():
			return
		}
	}
}

// every does a job now and then, until the worker starts to leave. A job that failed is soon tried again.
func (r *Runner) every(interval time.Duration, part string, job func(ctx context.Context) error) {
	for {
		ctx, cancel := context.WithTimeout(r.lead.ctx, Timeout)
		err := job(ctx)
		cancel()
		r.report(r.lead.ctx, part, err)
		pause := interval
		if err != nil {
			pause = time.Second
		}
		if !wait.For(r.lead.ctx, pause) {
			return
		}
	}
}

func (r *Runner) measureLag(ctx context.Context) error {
	shards := *r.lead.shards.Load()
	source, err := r.cfg.Broker.Source().Lag(ctx)
	if err != nil {
		return fmt.Errorf("measure the source's lag: %w", err)
	}
	lag := &store.Lag{At: r.cfg.Clock.now().Time(), Source: source, Inbox: make([]store.InboxLag, len(shards))}
	for number, row := range shards {
		records, oldest, err := r.cfg.Broker.Inbox().Unread(ctx, number, CursorOf(row.ShardSummary))
		if err != nil {
			return fmt.Errorf("measure the lag of inbox %d: %w", number, err)
		}
		if lag.Inbox[number].Records = records; records > 0 && !oldest.IsZero() {
			lag.Inbox[number].OldestSeconds = max(lag.At.Sub(oldest).Seconds(), 0)
		}
	}
	r.lead.lag.Store(lag)
	return nil
}

// CursorOf is the next record that a shard has to read from its inbox.
func CursorOf(summary store.ShardSummary) broker.Position {
	return broker.Position{Log: summary.InboxLog, Offset: summary.InboxOffset}
}
