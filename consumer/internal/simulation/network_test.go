package simulation

import (
	"context"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// pair carries two results through call.
type pair[A, B any] struct {
	a A
	b B
}

func call2[A, B any](ctx context.Context, w *worker, name string, do func(context.Context) (A, B, error)) (A, B, error) {
	r, err := call(ctx, w, name, func(ctx context.Context) (pair[A, B], error) {
		a, b, err := do(ctx)
		return pair[A, B]{a, b}, err
	})
	return r.a, r.b, err
}

// faultyStore is a store as one worker reaches it.
type faultyStore struct {
	store.Worker
	w *worker
}

func (s faultyStore) reachable() error {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	if time.Now().Before(s.w.cutOffUntil) {
		return errCutOff
	}
	return nil
}

func (s faultyStore) Join(ctx context.Context, p store.Pool, info store.WorkerInfo) (store.WorkerID, store.View, error) {
	if err := s.reachable(); err != nil {
		return 0, store.View{}, err
	}
	return call2(ctx, s.w, "Join", func(ctx context.Context) (store.WorkerID, store.View, error) { return s.Worker.Join(ctx, p, info) })
}

func (s faultyStore) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	if err := s.reachable(); err != nil {
		return store.View{}, err
	}
	for _, changes := range c.Shards {
		s.w.pool.count("rows", len(changes.Tenants)+len(changes.PutRuns))
		s.w.pool.countMoved(changes.PutRuns)
	}
	s.w.mu.Lock()
	for _, loan := range c.Status.Loans {
		s.w.lent[loan.ID] = true
	}
	s.w.mu.Unlock()
	start := time.Now()
	view, err := call(ctx, s.w, "Commit", func(ctx context.Context) (store.View, error) {
		time.Sleep(s.w.pool.commitLatency / 2)
		defer time.Sleep(s.w.pool.commitLatency / 2)
		return s.Worker.Commit(ctx, c)
	})
	if err != nil {
		s.w.mu.Lock()
		s.w.troubles = append(s.w.troubles, span{start, time.Now().Add(time.Second)})
		s.w.mu.Unlock()
	}
	return view, err
}

func (s faultyStore) EditRules(ctx context.Context, by string, rules []policy.Rule) error {
	return callOnly(ctx, s.w, "EditRules", func(ctx context.Context) error { return s.Worker.EditRules(ctx, by, rules) })
}

// receiptWriter keeps each receipt once, as a stream does.
type receiptWriter struct{ w *worker }

func (r receiptWriter) Write(ctx context.Context, receipts []receipt.Receipt) ([]receipt.Receipt, error) {
	p, start := r.w.pool, time.Now()
	err := callOnly(ctx, r.w, "Receipts", func(context.Context) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.calls["receipt "+receipts[0].ID]++; p.calls["receipt "+receipts[0].ID] == 1 {
			p.receipts = append(p.receipts, receipts...)
		}
		return nil
	})
	if err == nil {
		return nil, nil
	}
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	r.w.troubles = append(r.w.troubles, span{start, time.Now().Add(time.Second)})
	return receipts, err
}

func (p *pool) countMoved(runs []store.Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, run := range runs {
		if low, known := p.lows[run.RunKey]; known && low != run.Low && p.calls["LowestRuns"] > 0 {
			p.calls["moved"]++
		}
		p.lows[run.RunKey] = run.Low
	}
}

func (s faultyStore) LoadShard(ctx context.Context, shard int, now time.Time) (store.StoredShard, error) {
	s.w.mu.Lock()
	s.w.loaded = append(s.w.loaded, time.Now())
	s.w.mu.Unlock()
	return call(ctx, s.w, "LoadShard", func(ctx context.Context) (store.StoredShard, error) {
		stored, err := s.Worker.LoadShard(ctx, shard, now)
		s.w.pool.count("loaded", len(stored.Tenants))
		return stored, err
	})
}

func (s faultyStore) ListDormant(ctx context.Context, shard int, now time.Time, each func(string, time.Time)) error {
	// A call that lands late must not reach the caller.
	found, err := call(ctx, s.w, "ListDormant", func(ctx context.Context) (found []pair[string, time.Time], err error) {
		err = s.Worker.ListDormant(ctx, shard, now, func(tenant string, until time.Time) { found = append(found, pair[string, time.Time]{tenant, until}) })
		return found, err
	})
	for _, row := range found {
		each(row.a, row.b)
	}
	return err
}

func (s faultyStore) LoadDormant(ctx context.Context, tenants []string, now time.Time) ([]store.TenantState, error) {
	rows, err := call(ctx, s.w, "LoadDormant", func(ctx context.Context) ([]store.TenantState, error) { return s.Worker.LoadDormant(ctx, tenants, now) })
	s.w.pool.count("asked for", len(tenants))
	for _, row := range rows {
		if s.w.pool.count("recalled", 1); row.Class != "" {
			s.w.pool.count("recalled classes", 1)
		}
	}
	return rows, err
}

func (s faultyStore) Runs(ctx context.Context, after []store.RunKey, entries int) ([][]store.Run, error) {
	return call(ctx, s.w, "Runs", func(ctx context.Context) ([][]store.Run, error) { return s.Worker.Runs(ctx, after, entries) })
}

func (s faultyStore) Floors(ctx context.Context, after []store.RunKey) ([]int64, error) {
	return call(ctx, s.w, "Floors", func(ctx context.Context) ([]int64, error) { return s.Worker.Floors(ctx, after) })
}

func (s faultyStore) LowestRuns(ctx context.Context, shard, limit int) ([]store.Run, error) {
	return call(ctx, s.w, "LowestRuns", func(ctx context.Context) ([]store.Run, error) { return s.Worker.LowestRuns(ctx, shard, limit) })
}

func (s faultyStore) Rules(ctx context.Context, after int64) ([]policy.Rule, int64, error) {
	rules, version, err := call2(ctx, s.w, "Rules", func(ctx context.Context) ([]policy.Rule, int64, error) { return s.Worker.Rules(ctx, after) })
	s.w.pool.count("changed rules", min(len(rules), 1))
	return rules, version, err
}

func (s faultyStore) PutBlob(ctx context.Context, id message.ID, data []byte) error {
	return callOnly(ctx, s.w, "PutBlob", func(ctx context.Context) error { return s.Worker.PutBlob(ctx, id, data) })
}

func (s faultyStore) Blob(ctx context.Context, id message.ID) ([]byte, error) {
	return call(ctx, s.w, "Blob", func(ctx context.Context) ([]byte, error) { return s.Worker.Blob(ctx, id) })
}

func (s faultyStore) FinishReplays(ctx context.Context, through int64) error {
	return callOnly(ctx, s.w, "FinishReplays", func(ctx context.Context) error { return s.Worker.FinishReplays(ctx, through) })
}

func (s faultyStore) UpdateCap(ctx context.Context, id store.WorkerID, update func([]byte, []store.WorkerID) []byte) error {
	if err := s.reachable(); err != nil {
		return err
	}
	// update runs in the worker's own transaction, so it cannot land after the call has returned.
	_, err := call(ctx, s.w, "UpdateCap", func(own context.Context) (bool, error) {
		if own != ctx {
			return false, nil
		}
		return true, s.Worker.UpdateCap(ctx, id, update)
	})
	return err
}

// faultyBroker is a broker as one worker reaches it.
type faultyBroker struct {
	broker.Broker
	w *worker
}

func (b faultyBroker) Source() broker.Source  { return faultySource{b.Broker.Source(), b.w} }
func (b faultyBroker) Inbox() broker.Inbox    { return faultyInbox{b.Broker.Inbox(), b.w} }
func (b faultyBroker) Delay() broker.DelayLog { return faultyDelay{b.Broker.Delay(), b.w} }

type faultySource struct {
	broker.Source
	w *worker
}

func (s faultySource) Read(ctx context.Context, handle broker.Handler) error {
	if err := s.w.step(); err != nil {
		return err
	}
	return s.Source.Read(ctx, func(ctx context.Context, batch []message.Message) error {
		if err := s.w.step(); err != nil {
			return err
		}
		if err := handle(ctx, batch); err != nil {
			return err
		}
		// The acknowledgement can go wrong like any call.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return callOnly(ctx, s.w, "Acknowledge", func(context.Context) error { return nil })
	})
}

type faultyInbox struct {
	broker.Inbox
	w *worker
}

func (in faultyInbox) Append(ctx context.Context, shard int, record []byte) error {
	return callOnly(ctx, in.w, "Inbox.Append", func(ctx context.Context) error { return in.Inbox.Append(ctx, shard, record) })
}

func (in faultyInbox) Follow(ctx context.Context, shard int, from broker.Position, handle func(broker.Position, []byte) error) error {
	in.w.follows(shard, 1)
	defer in.w.follows(shard, -1)
	return in.Inbox.Follow(ctx, shard, from, func(at broker.Position, record []byte) error {
		if err := in.w.step(); err != nil {
			return err
		}
		return handle(at, record)
	})
}

// follows adds to the number of the shard's readers, and returns it.
func (w *worker) follows(shard, more int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.following[shard] += more
	return w.following[shard]
}

// A new owner fetches before it follows. Whatever is fetched after that was parked.
func (in faultyInbox) Fetch(ctx context.Context, shard int, offsets []int64) ([][]byte, error) {
	records, err := call(ctx, in.w, "Inbox.Fetch", func(ctx context.Context) ([][]byte, error) { return in.Inbox.Fetch(ctx, shard, offsets) })
	if in.w.follows(shard, 0) > 0 {
		for _, record := range records {
			messages, _ := message.Unpack(record) // one that is gone has none
			in.w.pool.count("parked", len(messages))
		}
	}
	return records, err
}

func (in faultyInbox) Trim(ctx context.Context, shard int, below broker.Position) error {
	return callOnly(ctx, in.w, "Inbox.Trim", func(ctx context.Context) error { return in.Inbox.Trim(ctx, shard, below) })
}

type faultyDelay struct {
	broker.DelayLog
	w *worker
}

func (d faultyDelay) Append(ctx context.Context, shard int, records []broker.Record) (int64, []int64, error) {
	time.Sleep(d.w.pool.appendLatency + time.Duration(len(records))*d.w.pool.recordLatency)
	d.w.pool.count("appended", len(records))
	return call2(ctx, d.w, "Delay.Append", func(ctx context.Context) (int64, []int64, error) { return d.DelayLog.Append(ctx, shard, records) })
}

func (d faultyDelay) Read(ctx context.Context, shard int, tenant string, offsets []int64) ([]broker.Record, error) {
	time.Sleep(time.Duration(len(offsets)) * d.w.pool.recordLatency)
	return call(ctx, d.w, "Delay.Read", func(ctx context.Context) ([]broker.Record, error) {
		return d.DelayLog.Read(ctx, shard, tenant, offsets)
	})
}

func (d faultyDelay) Trim(ctx context.Context, shard int, tenant string, below broker.Position) error {
	time.Sleep(d.w.pool.trimLatency)
	return callOnly(ctx, d.w, "Delay.Trim", func(ctx context.Context) error { return d.DelayLog.Trim(ctx, shard, tenant, below) })
}

func (d faultyDelay) Survey(ctx context.Context, shard int) (broker.Position, []string, error) {
	return call2(ctx, d.w, "Delay.Survey", func(ctx context.Context) (broker.Position, []string, error) { return d.DelayLog.Survey(ctx, shard) })
}
