package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// Commit takes one round trip. It goes to the server as one statement: see migrations/0003_commit.sql.
func (s *Store) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	b, st := newBatch(begin), statement{args: []any{s.pool}}
	st.call("renew", c.Worker, c.Number, c.Status)
	st.putShards(c)
	st.countShards(c)
	st.putTenants(c)
	st.putClasses(c)
	st.editJournals(c)
	st.putRuns(c)
	st.deleteRuns(c)
	st.addDeadLetters(c)
	st.freeBlobs(c)
	st.answerOrders(c)
	if c.RaiseFormat > store.FirstFormat {
		b.Queue(s.declareFormat())
		st.call("raise_format", c.RaiseFormat)
	}
	st.moveLeases(c)

	var v storedView
	b.Queue(beginTick, s.pool, c.Worker)
	b.Queue("SELECT CASE"+st.calls.String()+" END", st.args...)
	b.Queue(selectView, s.pool).QueryRow(into(&v))
	if err := b.commit(ctx, s.ticks); refusesContent(err) {
		return store.View{}, fmt.Errorf("commit: %w: %w", store.ErrRefused, err)
	} else if err != nil {
		return store.View{}, failed("commit", err)
	}
	return v.view(), nil
}

// statement is a CASE, which makes its calls in order until one returns false.
type statement struct {
	calls strings.Builder
	args  []any
}

// call adds a call of one of the schema's functions, which all take the pool first.
func (st *statement) call(function string, args ...any) {
	fmt.Fprintf(&st.calls, " WHEN NOT weir.%s($1", function)
	for _, arg := range args {
		st.args = append(st.args, arg)
		fmt.Fprintf(&st.calls, ", $%d", len(st.args))
	}
	st.calls.WriteString(") THEN 0")
}

// gather lists one part of all shards, and beside each element the number of its shard.
func gather[T any](c *store.Commit, part func(*store.ShardCommit) []T) (items []*T, shards []int32) {
	for i := range c.Shards {
		list := part(&c.Shards[i])
		for j := range list {
			items, shards = append(items, &list[j]), append(shards, int32(c.Shards[i].Shard))
		}
	}
	return items, shards
}

// column makes an array parameter of one field of each item.
func column[T, F any](items []T, field func(T) F) pgtype.FlatArray[F] {
	values := make(pgtype.FlatArray[F], len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

func (st *statement) putShards(c *store.Commit) {
	if len(c.Shards) == 0 {
		return
	}
	st.call("put_shards", c.Worker,
		column(c.Shards, func(s store.ShardCommit) int { return s.Shard }),
		column(c.Shards, func(s store.ShardCommit) store.ShardSummary { return s.ShardSummary }),
		column(c.Shards, func(s store.ShardCommit) []byte { return s.State }))
}

func (st *statement) countShards(c *store.Commit) {
	var shards, adds []int64
	for _, s := range c.Shards {
		if sum := s.Added(); sum != (store.Counters{}) {
			shards, adds = append(shards, int64(s.Shard)), appendCounters(adds, sum)
		}
	}
	if len(shards) > 0 {
		st.call("count_shards", c.Status.Clock.Truncate(time.Minute), shards, adds)
	}
}

func (st *statement) putTenants(c *store.Commit) {
	type row = *store.TenantCommit
	ts, shards := gatherRows(c, false)
	if len(ts) == 0 {
		return
	}
	args := append([]any{
		c.Status.Clock, c.Status.Clock.Truncate(time.Minute), addsOf(ts),
		column(ts, func(t row) string { return t.Tenant }),
		column(ts, func(t row) string { return input.Fold(t.Tenant) }),
		shards,
	}, stateArrays(ts)...)
	if slices.ContainsFunc(ts, func(t row) bool { return len(t.Waits) > 0 }) {
		st.call("put_tenants_and_waits", append(args, column(ts, func(t row) []byte { return t.Waits }), store.MaxWaits)...)
	} else {
		st.call("put_tenants", args...)
	}

	ts = slices.DeleteFunc(ts, func(t row) bool {
		return t.Status.FailingSince.IsZero() && t.Status.LastStatus == 0 && t.Status.Blocker == ""
	})
	if len(ts) > 0 {
		st.call("put_failures", append([]any{column(ts, func(t row) string { return t.Tenant })}, failureArrays(ts)...)...)
	}
}

func addsOf(ts []*store.TenantCommit) (adds []int64) {
	for _, t := range ts {
		adds = appendCounters(adds, t.Add)
	}
	return adds
}

// stateArrays and failureArrays are the arguments that the rows of tenants and of classes share.
func stateArrays(ts []*store.TenantCommit) []any {
	type row = *store.TenantCommit
	return []any{
		column(ts, func(t row) []byte { return t.Limiter }),
		column(ts, func(t row) []byte { return t.State }),
		column(ts, func(t row) pgtype.Timestamptz { return nullable(t.KeepUntil) }),
		column(ts, func(t row) int64 { return t.Status.Backlog }),
		column(ts, func(t row) int64 { return t.Status.Held }),
		column(ts, func(t row) int64 { return t.Status.Cost }),
		column(ts, func(t row) pgtype.Timestamptz { return nullable(t.Status.Oldest) }),
		column(ts, func(t row) string { return string(t.Status.WaitingOn) }),
		column(ts, func(t row) pgtype.Timestamptz { return nullable(t.Status.NotBefore) }),
		column(ts, func(t row) float64 { return t.Status.Rate }),
		column(ts, func(t row) float64 { return t.Status.Throttle }),
		column(ts, func(t row) pgtype.Timestamptz { return nullable(t.Status.DrainAt) }),
		column(ts, func(t row) []byte { return append([]byte(nil), t.LastError...) }), // null if empty
		column(ts, func(t row) pgtype.Timestamptz { return nullable(t.LastErrorAt) }),
	}
}

func failureArrays(ts []*store.TenantCommit) []any {
	type row = *store.TenantCommit
	return []any{
		column(ts, func(t row) pgtype.Timestamptz { return nullable(t.Status.FailingSince) }),
		column(ts, func(t row) int { return t.Status.LastStatus }),
		column(ts, func(t row) []byte { return []byte(t.Status.Blocker) }),
	}
}

func (st *statement) editJournals(c *store.Commit) {
	type row = *store.JournalCommit
	js, shards := gather(c, func(s *store.ShardCommit) []store.JournalCommit {
		if s.Journal.DeleteBefore == 0 && s.Journal.Put.Entries == nil {
			return nil
		}
		return []store.JournalCommit{s.Journal}
	})
	if len(js) == 0 {
		return
	}
	st.call("edit_journals", shards,
		column(js, func(j row) int64 { return j.DeleteBefore }),
		column(js, func(j row) int64 { return j.Put.Number }),
		column(js, func(j row) []byte { return j.Put.Entries }))
}

func keyLane(k *store.RunKey) string { return laneOf(*k) }
func keyFirst(k *store.RunKey) int64 { return firstOf(*k) }

func (st *statement) deleteRuns(c *store.Commit) {
	if keys, _ := gather(c, func(s *store.ShardCommit) []store.RunKey { return s.DeleteRuns }); len(keys) > 0 {
		st.call("delete_runs", column(keys, keyLane), column(keys, keyFirst))
	}
}

func (st *statement) putRuns(c *store.Commit) {
	runs, shards := gather(c, func(s *store.ShardCommit) []store.Run { return s.PutRuns })
	if len(runs) == 0 {
		return
	}
	st.call("put_runs",
		column(runs, func(r *store.Run) string { return laneOf(r.RunKey) }),
		column(runs, func(r *store.Run) int64 { return firstOf(r.RunKey) }),
		column(runs, func(r *store.Run) int64 { return r.Low }),
		shards,
		column(runs, func(r *store.Run) int { return r.Count }),
		column(runs, func(r *store.Run) []byte { return r.Entries }))
}

func (st *statement) addDeadLetters(c *store.Commit) {
	dead, _ := gather(c, func(s *store.ShardCommit) []store.DeadLetter { return s.Dead })
	if len(dead) == 0 {
		return
	}
	args := []any{
		column(dead, func(d *store.DeadLetter) string { return d.Tenant }),
		column(dead, func(d *store.DeadLetter) time.Time { return d.At }),
		column(dead, func(d *store.DeadLetter) int { return d.Attempts }),
		column(dead, func(d *store.DeadLetter) []byte { return []byte(d.Reason) }),
		column(dead, func(d *store.DeadLetter) []byte { return []byte(input.Fold(d.Reason)) }),
		column(dead, func(d *store.DeadLetter) []byte { return d.Message }),
	}
	if slices.ContainsFunc(dead, func(d *store.DeadLetter) bool { return d.Class != "" }) {
		st.call("add_class_dead_letters", append(args, column(dead, func(d *store.DeadLetter) string { return d.Class }))...)
		return
	}
	st.call("add_dead_letters", args...)
}

func (st *statement) freeBlobs(c *store.Commit) {
	var ids [][]byte
	for _, s := range c.Shards {
		for _, id := range s.FreeBlobs {
			ids = append(ids, id[:])
		}
	}
	if len(ids) > 0 {
		st.call("free_blobs", ids)
	}
}

func (st *statement) answerOrders(c *store.Commit) {
	answers, _ := gather(c, func(s *store.ShardCommit) []store.Answer { return s.Answers })
	if len(answers) == 0 {
		return
	}
	st.call("answer_orders",
		column(answers, func(a *store.Answer) int64 { return a.Order }),
		column(answers, func(a *store.Answer) int64 { return a.Count }),
		column(answers, func(a *store.Answer) []byte { return a.Messages }))
}

func (st *statement) moveLeases(c *store.Commit) {
	if len(c.Release)+len(c.Evict)+len(c.Acquire) == 0 && !c.Leave {
		return
	}
	st.call("move_leases", c.Worker, c.Release,
		column(c.Evict, func(e store.Eviction) int64 { return int64(e.Worker) }),
		column(c.Evict, func(e store.Eviction) int64 { return e.Beat }),
		c.Acquire, c.Leave)
}
