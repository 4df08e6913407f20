package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// gate tells goroutines beside the loop whether they may send, and whether intake may go on.
type gate struct {
	clock *clock
	// until is the instant at which the worker stops, unless its leases are renewed.
	until atomic.Int64

	mu sync.Mutex
	// room is how many bytes may still enter the pool; admitted, how many have since the last view.
	room, admitted int64
	renewed        chan struct{}
}

func (g *gate) leased(now instant) bool { return now < instant(g.until.Load()) }

func (g *gate) renew(until instant, view store.View, s *session) {
	room, stalled := s.DelayMaxBytes, false
	for _, row := range view.Shards {
		room -= row.Bytes
		stalled = stalled || row.Stalled
	}
	var full error
	if room <= 0 {
		full = fmt.Errorf("waiting messages have reached WEIR_DELAY_MAX_BYTES (%s); the source is not read until some have gone",
			humanize.IBytes(uint64(s.DelayMaxBytes)))
	}
	s.Health.Report("backlog size", full)

	g.mu.Lock()
	defer g.mu.Unlock()
	g.until.Store(int64(until))
	// What was admitted during the last tick is not in the view yet.
	if g.room, g.admitted = room-g.admitted, 0; stalled {
		g.room = 0
	}
	if g.renewed != nil {
		close(g.renewed)
		g.renewed = nil
	}
}

// admit is intake's Admit.
func (g *gate) admit(ctx context.Context, bytes int64) error {
	return g.await(ctx, func() bool {
		if g.room <= 0 {
			return false
		}
		g.room -= bytes
		g.admitted += bytes
		return true
	})
}

// await returns once the lease holds and open, called under the lock, is true.
func (g *gate) await(ctx context.Context, open func() bool) error {
	for ctx.Err() == nil {
		g.mu.Lock()
		if g.leased(g.clock.now()) && open() {
			g.mu.Unlock()
			return nil
		}
		if g.renewed == nil {
			g.renewed = make(chan struct{})
		}
		renewed := g.renewed
		g.mu.Unlock()
		select {
		case <-renewed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// whileLeased waits for the lease, and runs job with a context that ends when the lease lapses.
func (g *gate) whileLeased(ctx context.Context, job func(ctx context.Context)) {
	if g.await(ctx, func() bool { return true }) != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for g.leased(g.clock.now()) && wait.For(ctx, instant(g.until.Load()).sub(g.clock.now())) {
		}
		cancel()
	})
	job(ctx)
	cancel()
	watcher.Wait()
}
