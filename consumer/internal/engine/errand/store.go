package errand

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// Receipt is the answer to a commit, and when the try that got it was sent and came back.
type Receipt struct {
	View     store.View
	Sent     lease.Reading
	Received when.Instant
}

// Commit repeats c until it is applied, or fails with store.ErrFenced or store.ErrRefused. It may
// have applied unanswered; its number makes the repeat harmless.
func (r *Runner) Commit(c *store.Commit, then func(Receipt, error)) {
	r.running.Go(func() {
		for {
			sent := r.cfg.Clock.Read()
			ctx, cancel := context.WithTimeout(r.ctx, r.cfg.TTL/2)
			view, err := r.cfg.Store.Commit(ctx, c)
			cancel()
			receipt := Receipt{View: view, Sent: sent, Received: r.cfg.Clock.now()}
			if r.ctx.Err() != nil {
				return
			}
			if err == nil || errors.Is(err, store.ErrFenced) || errors.Is(err, store.ErrRefused) {
				r.post(func() { then(receipt, err) })
				return
			}
			if r.cfg.Health.Report("store", fmt.Errorf("commit: %w", err)); !wait.For(r.ctx, r.cfg.TTL/20) {
				return
			}
		}
	})
}

// Edits is what operators have changed.
type Edits struct {
	// Rules are complete up to Version.
	Rules   []policy.Rule
	Version int64
	// Orders are all that have no answer.
	Orders []store.Order
}

// Poll reads the edits after a version.
func (r *Runner) Poll(after int64, then func(Edits, error)) {
	spawn(r.ctx, r, "policies", func(ctx context.Context) (e Edits, err error) {
		if e.Rules, e.Version, err = r.cfg.Store.Rules(ctx, after); err == nil {
			e.Orders, err = r.cfg.Store.Orders(ctx)
		}
		return e, wrap("read policies and orders", err)
	}, then)
}

// Pause stores the rule that pauses a tenant. The history says why.
func (r *Runner) Pause(tenant, class, why string, then func(error)) {
	spawn(r.ctx, r, "pausing", func(ctx context.Context) (struct{}, error) {
		err := r.cfg.Store.EditRules(ctx, "weir: "+why, []policy.Rule{{Key: policy.Key{Kind: policy.Pause, Name: tenant, Class: class}}})
		return struct{}{}, wrap("pause a tenant", err)
	}, func(_ struct{}, err error) { then(err) })
}

// Page reads, for each key, the tenant's next runs: about that many entries.
func (r *Runner) Page(after []store.RunKey, entries int, then func([][]store.Run, error)) {
	spawn(r.ctx, r, "backlog index", func(ctx context.Context) ([][]store.Run, error) { return r.runs(ctx, after, entries) }, then)
}

func (r *Runner) runs(ctx context.Context, after []store.RunKey, entries int) ([][]store.Run, error) {
	pages, err := r.cfg.Store.Runs(ctx, after, entries)
	for i := 0; i < len(pages) && err == nil; i++ {
		err = index.Verify(pages[i])
	}
	return pages, wrap("read the backlog index", err)
}

// Exchange settles with the caps' book, and asks it for more.
func (r *Runner) Exchange(visit quota.Visit, then func([]quota.Grant, error)) {
	spawn(r.ctx, r, "shared cap", func(ctx context.Context) (grants []quota.Grant, err error) {
		ctx, cancel := context.WithTimeout(ctx, r.cfg.TTL/2)
		defer cancel()
		storeErr := r.cfg.Store.UpdateCap(ctx, r.cfg.Worker, func(book []byte, live []store.WorkerID) []byte {
			if ctx.Err() != nil {
				return book // a later report may be in it by now
			}
			book, grants, err = quota.Exchange(book, r.cfg.Clock.now().Time(), live, visit)
			return book
		})
		return grants, wrap("update the ledger", errors.Join(cmp.Or(storeErr, ctx.Err()), err))
	}, then)
}

func wrap(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}
