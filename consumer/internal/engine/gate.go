package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/store"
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
	for ctx.Err() == nil {
		renewed := g.try(bytes)
		if renewed == nil {
			return nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// try admits the bytes, or returns a channel that closes when it is worth trying again.
func (g *gate) try(bytes int64) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.room > 0 && g.leased(g.clock.now()) {
		g.room -= bytes
		g.admitted += bytes
		return nil
	}
	if g.renewed == nil {
		g.renewed = make(chan struct{})
	}
	return g.renewed
}
