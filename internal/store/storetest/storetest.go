// Package storetest holds the contract that every store.Store must keep, as tests.
package storetest

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/weir/weir/internal/store"
)

// Run tests the contract.
func Run(t *testing.T, open Builds) {
	known := func(t *testing.T) store.Store { return open(t)(store.Known()) }
	RunFirstFormat(t, known)
	t.Run("SumsSaturate", func(t *testing.T) { sumsSaturate(&fixture{T: t, s: known(t)}) })
	t.Run("Failures", func(t *testing.T) { failures(&fixture{T: t, s: known(t)}) })
	t.Run("Waits", func(t *testing.T) { waits(&fixture{T: t, s: known(t)}) })
	t.Run("LagSamples", func(t *testing.T) { lagSamples(&fixture{T: t, s: known(t)}) })
	t.Run("Undoable", func(t *testing.T) { undoable(&fixture{T: t, s: known(t)}) })
	t.Run("RewriteSecrets", func(t *testing.T) { rewriteSecrets(&fixture{T: t, s: known(t)}) })
	t.Run("ForgetTenant", func(t *testing.T) { forgetTenant(&fixture{T: t, s: known(t)}) })
	t.Run("ForgottenDeletions", func(t *testing.T) { forgottenDeletions(&fixture{T: t, s: known(t)}) })
	t.Run("OldMinutesBecomeDays", func(t *testing.T) { oldMinutesBecomeDays(&fixture{T: t, s: known(t)}) })
	t.Run("ClassRows", func(t *testing.T) { classRows(&fixture{T: t, s: known(t)}) })
	t.Run("ManyClasses", func(t *testing.T) { manyClasses(&fixture{T: t, s: known(t)}) })
	t.Run("DormantRows", func(t *testing.T) { dormantRows(&fixture{T: t, s: known(t)}) })
	t.Run("PruneTenants", func(t *testing.T) { pruneTenants(&fixture{T: t, s: known(t)}) })
	t.Run("ClassRuns", func(t *testing.T) { classRuns(&fixture{T: t, s: known(t)}) })
	t.Run("ClassRules", func(t *testing.T) { classRules(&fixture{T: t, s: known(t)}) })
	t.Run("ClassRequests", func(t *testing.T) { classRequests(&fixture{T: t, s: known(t)}) })
	runFormats(t, open)
}

// RunFirstFormat tests the part of the contract that also holds on the first release's schema.
// Each call of open returns the store of a pool that was never used.
func RunFirstFormat(t *testing.T, open func(*testing.T) store.Store) {
	for _, c := range []struct {
		name string
		test func(*fixture)
	}{
		{"UndefinedPool", undefinedPool},
		{"Define", define},
		{"Redefine", redefine},
		{"NextGeneration", nextGeneration},
		{"DeletePool", deletePool},
		{"View", view},
		{"Leases", leases},
		{"Eviction", eviction},
		{"RacingTakers", racingTakers},
		{"Fence", fence},
		{"RepeatedCommit", repeatedCommit},
		{"RefusedCommit", refusedCommit},
		{"Cap", sharedCap},
		{"ShardState", shardState},
		{"Journal", journal},
		{"NoSharedMemory", noSharedMemory},
		{"Runs", runs},
		{"RunEdits", runEdits},
		{"Tenant", tenantRow},
		{"TenantOrders", tenantOrders},
		{"TenantSearch", tenantSearch},
		{"Counters", counters},
		{"PruneMinutes", pruneMinutes},
		{"Rules", rules},
		{"History", history},
		{"PruneHistory", pruneHistory},
		{"RacingEdits", racingEdits},
		{"OutdatedEdits", outdatedEdits},
		{"Orders", orders},
		{"Blobs", blobs},
		{"DeadLetters", deadLetters},
		{"Replays", replays},
		{"PruneDeadLetters", pruneDeadLetters},
		{"BadInput", badInput},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(&fixture{T: t, s: open(t)}) })
	}
}

// Definition is the pool that the tests define.
var Definition = store.Definition{Source: "nats:ORDERS", TenantFrom: "header:Tenant", Delay: "delay", Shards: 4, Hash: "xxh64", Format: 1}

var (
	noon      = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)
	forever   = time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)
	firstPage = store.Page{Limit: 100}
)

// foreign is what a database's text type would refuse.
const foreign = "a\x00b\xff"

type fixture struct {
	*testing.T
	s store.Store
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}

func (f *fixture) refuses(what string, err error) {
	f.Helper()
	if err == nil {
		f.Errorf("accepted %s", what)
	}
}

// same treats nil and empty as equal.
func same[T any](f *fixture, got, want T) {
	f.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.Fatalf("(-want +got):\n%s", diff)
	}
}

// result lets a call's two results be checked in one expression: got(s.Totals(ctx)).is(f, want).
type result[T any] struct {
	value T
	err   error
}

func got[T any](value T, err error) result[T] { return result[T]{value, err} }

func (r result[T]) must(f *fixture) T {
	f.Helper()
	f.ok(r.err)
	return r.value
}

func (r result[T]) is(f *fixture, want T) {
	f.Helper()
	same(f, r.must(f), want)
}

func (f *fixture) view() store.View {
	f.Helper()
	return got(f.s.View(f.Context())).must(f)
}

// Session numbers a worker's commits.
type Session struct {
	ID     store.WorkerID
	number int64
	t      testing.TB
	s      store.Store
}

// Join defines the pool if need be, starts a session and takes the leases.
func Join(t testing.TB, s store.Store, ttl time.Duration, leases ...int) *Session {
	t.Helper()
	pool, _, err := s.Define(t.Context(), Definition)
	if err != nil {
		t.Fatal(err)
	}
	id, _, err := s.Join(t.Context(), pool, store.WorkerInfo{Name: "worker", Version: "v1", TTL: ttl})
	if err != nil {
		t.Fatal(err)
	}
	w := &Session{ID: id, t: t, s: s}
	if len(leases) > 0 {
		w.Commit(store.Commit{Acquire: leases})
	}
	return w
}

// Next makes c the session's next commit.
func (w *Session) Next(c store.Commit) *store.Commit {
	w.number++
	c.Worker, c.Number = w.ID, w.number
	return &c
}

// Commit stores c as the session's next commit, or fails the test.
func (w *Session) Commit(c store.Commit) store.View {
	w.t.Helper()
	v, err := w.s.Commit(w.t.Context(), w.Next(c))
	if err != nil {
		w.t.Fatal(err)
	}
	return v
}

// Store commits the shards' changes at the given clock.
func (w *Session) Store(clock time.Time, shards ...store.ShardCommit) store.View {
	w.t.Helper()
	return w.Commit(store.Commit{Status: store.WorkerStatus{Clock: clock}, Shards: shards})
}

func (w *Session) try(c store.Commit) error {
	_, err := w.s.Commit(w.t.Context(), w.Next(c))
	return err
}

func (w *Session) leave() { w.Commit(store.Commit{Leave: true}) }

func (f *fixture) join(leases ...int) *Session {
	f.Helper()
	return Join(f, f.s, time.Hour, leases...)
}

// lapsed returns a session that is past its TTL.
func (f *fixture) lapsed() *Session { return Join(f, f.s, time.Nanosecond) }

func counted(tenant string, add store.Counters) store.TenantCommit {
	return store.TenantCommit{TenantState: store.TenantState{Tenant: tenant}, Add: add}
}

func withTenants(shard int, tenants ...store.TenantCommit) store.ShardCommit {
	return store.ShardCommit{Shard: shard, Tenants: tenants}
}

func each[T, F any](items []T, field func(T) F) []F {
	fields := make([]F, len(items))
	for i, item := range items {
		fields[i] = field(item)
	}
	return fields
}
