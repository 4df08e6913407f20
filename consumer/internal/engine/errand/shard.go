package errand

import (
	"context"
	"fmt"

	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/internal/wait"
)

// Shard runs the errands of one leased shard.
type Shard struct {
	r      *Runner
	number int
	// ctx ends when draining starts; sendCtx, when sends and appends are to be cut short.
	ctx, sendCtx    context.Context
	stop, stopSends context.CancelFunc
	// singles wait for Flush.
	singles []single
}

// Shard begins a shard's errands.
func (r *Runner) Shard(number int) *Shard {
	sh := &Shard{r: r, number: number}
	sh.ctx, sh.stop = context.WithCancel(r.ctx)
	sh.sendCtx, sh.stopSends = context.WithCancel(r.ctx)
	return sh
}

// Drain ends all errands but sends and appends.
func (sh *Shard) Drain() { sh.stop() }

// CutSends ends the sends and appends in flight, and not later ones.
func (sh *Shard) CutSends() {
	sh.stopSends()
	sh.sendCtx, sh.stopSends = context.WithCancel(sh.r.ctx)
}

// EndSends is like CutSends, for good.
func (sh *Shard) EndSends() { sh.stopSends() }

// Close is like Drain, and takes the errands' problems off the health board. EndSends must follow.
func (sh *Shard) Close() {
	sh.stop()
	sh.r.cfg.Health.Forget(sh.Part(""))
}

// Part names one of the shard's jobs on the health board.
func (sh *Shard) Part(job string) string { return fmt.Sprintf("shard %d %s", sh.number, job) }

// insist repeats work until it succeeds. If the shard drains first, then is not called.
func insist[T any](sh *Shard, job string, work func(context.Context) (T, error), then func(T)) {
	sh.r.running.Go(func() { persist(sh, job, work, then) })
}

// persist is insist on the caller's goroutine.
func persist[T any](sh *Shard, job string, work func(context.Context) (T, error), then func(T)) {
	for {
		ctx, cancel := context.WithTimeout(sh.ctx, Timeout)
		result, err := work(ctx)
		cancel()
		if sh.r.report(sh.ctx, sh.Part(job), err); err == nil {
			sh.post(func() { then(result) })
			return
		}
		if !wait.For(sh.ctx, RetryAfter) {
			return
		}
	}
}

// post has the loop call event, unless the shard is draining by then.
func (sh *Shard) post(event func()) {
	sh.r.post(func() {
		if sh.ctx.Err() == nil {
			event()
		}
	})
}

// Load reads what the shard's last owner left. If the shard drains first, then is not called.
func (sh *Shard) Load(then func(saved.Shard)) {
	cfg := &sh.r.cfg
	insist(sh, "state", func(ctx context.Context) (saved.Shard, error) {
		sh.r.loading.Add(1)
		defer sh.r.loading.Add(-1)
		stored, err := cfg.Store.LoadShard(ctx, sh.number, cfg.Clock.now().Time())
		if err == nil && stored.HasClasses {
			err = sh.completeFamilies(ctx, &stored)
		}
		if err != nil {
			return saved.Shard{}, fmt.Errorf("load the shard: %w", err)
		}
		return saved.DecodeShard(stored, cfg.Pool, cfg.Clock.now(), lease.Gap(cfg.TTL))
	}, then)
}
