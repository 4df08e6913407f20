package errand

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/internal/wait"
)

// gate tells errands whether they may send, and whether intake may go on.
type gate struct {
	clock *Clock
	term  atomic.Pointer[lease.Term]

	mu sync.Mutex
	// room is how many bytes may still enter the pool; admitted, how many have since the last view.
	room, admitted int64
	// changed is closed when the term or the room has.
	changed chan struct{}
}

// SetTerm lets errands send, and read the source, until the term ends.
func (r *Runner) SetTerm(term lease.Term) { r.gate.change(func() { r.gate.term.Store(&term) }) }

// SetRoom takes how many more bytes the pool has room for, by the latest view.
func (r *Runner) SetRoom(bytes int64) {
	g := &r.gate
	// What was admitted during the last tick is not in the view yet.
	g.change(func() { g.room, g.admitted = bytes-g.admitted, 0 })
}

func (g *gate) change(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if change(); g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

func (g *gate) leased() bool {
	term := g.term.Load()
	return term != nil && term.Holds(g.clock.Read())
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

// await returns once the lease holds and enter, called under the lock, is true.
func (g *gate) await(ctx context.Context, enter func() bool) error {
	for ctx.Err() == nil {
		g.mu.Lock()
		if g.leased() && enter() {
			g.mu.Unlock()
			return nil
		}
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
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
		for g.leased() && wait.For(ctx, g.term.Load().Pool.Sub(g.clock.now())) {
		}
		cancel()
	})
	job(ctx)
	cancel()
	watcher.Wait()
}
