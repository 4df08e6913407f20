package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/consumer/internal/intake"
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
	// reading stays true until they have: another intake must not start before.
	reading, leading bool
	// replay wakes the reader of replayed dead letters.
	replay chan struct{}
	lag    *store.Lag
}

func (s *session) startBackground() {
	ld := &s.lead
	ld.ctx, ld.stop = context.WithCancel(s.ctx)
	ld.replay, ld.reading = make(chan struct{}, 1), true
	ld.intake = &intake.Intake{
		Broker: s.Broker, Store: s.Store, Pool: s.Pool, Rules: s.Extract, Admit: s.gate.admit, Log: s.Log,
		Portion: s.DelayMaxBytes / 8, Now: func() time.Time { return s.clock.now().time() },
	}
	s.running.Go(func() { s.every(checkEvery, "broker", s.Broker.Check) })
	if !s.Broker.Source().Leased() {
		s.startReader(s.readSource)
	}
}

func (s *session) startLead() {
	if s.lead.leading || s.leaveBy != 0 {
		return
	}
	s.lead.leading = true
	s.Log.Info("leading the pool")
	if s.Broker.Source().Leased() {
		s.startReader(s.readSource)
	}
	s.startReader(s.readReplays)
	s.running.Go(func() { s.every(lagEvery, "lag", s.measureLag) })
	s.running.Go(func() {
		s.every(pruneEvery, "pruning", func(ctx context.Context) error { return s.Store.Prune(ctx, s.Retention) })
	})
}

func (s *session) startReader(read func(ctx context.Context)) {
	s.lead.readers.Add(1)
	s.running.Go(func() {
		defer s.lead.readers.Done()
		read(s.lead.ctx)
	})
}

func (s *session) stopIntake() {
	s.lead.stop()
	s.running.Go(func() {
		s.lead.readers.Wait()
		s.post(func() { s.lead.reading, s.commits.urgent = false, true })
	})
}

// readSource reads only while the lease holds. A worker that is cut off from the store must not
// disturb the next intake, nor keep partitions that it cannot serve.
func (s *session) readSource(ctx context.Context) {
	for {
		s.gate.whileLeased(ctx, func(ctx context.Context) {
			s.stream(ctx, "source", func() error { return s.Broker.Source().Read(ctx, s.takeIn) })
		})
		if !wait.For(ctx, retryAfter) {
			return
		}
	}
}

func (s *session) takeIn(ctx context.Context, batch []message.Message) error {
	err := s.lead.intake.Handle(ctx, batch)
	s.report(ctx, "intake", err)
	return err
}

func (s *session) readReplays(ctx context.Context) {
	for {
		err := s.lead.intake.Replay(ctx)
		s.report(ctx, "replay", err)
		if err != nil && wait.For(ctx, retryAfter) {
			continue
		}
		select {
		case <-s.lead.replay:
		case <-ctx.Done():
			return
		}
	}
}

// every does a job now and then, until the worker starts to leave. A job that failed is soon tried again.
func (s *session) every(interval time.Duration, part string, job func(ctx context.Context) error) {
	for {
		ctx, cancel := context.WithTimeout(s.lead.ctx, ioTimeout)
		err := job(ctx)
		cancel()
		s.report(s.lead.ctx, part, err)
		pause := interval
		if err != nil {
			pause = time.Second
		}
		if !wait.For(s.lead.ctx, pause) {
			return
		}
	}
}

func (s *session) measureLag(ctx context.Context) error {
	rows := make(chan []store.ShardRow, 1)
	s.post(func() { rows <- s.leases.view.Shards })
	var shards []store.ShardRow
	select {
	case shards = <-rows:
	case <-ctx.Done():
		return ctx.Err()
	}
	source, err := s.Broker.Source().Lag(ctx)
	if err != nil {
		return fmt.Errorf("measure the source's lag: %w", err)
	}
	lag := &store.Lag{At: s.clock.now().time(), Source: source, Inbox: make([]store.InboxLag, len(shards))}
	for number, row := range shards {
		records, oldest, err := s.Broker.Inbox().Unread(ctx, number, cursorOf(row.ShardSummary))
		if err != nil {
			return fmt.Errorf("measure the lag of inbox %d: %w", number, err)
		}
		if lag.Inbox[number].Records = records; records > 0 && !oldest.IsZero() {
			lag.Inbox[number].OldestSeconds = max(lag.At.Sub(oldest).Seconds(), 0)
		}
	}
	s.post(func() { s.lead.lag = lag })
	return nil
}
