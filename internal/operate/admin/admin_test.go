package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/storetest"
)

var acme = RuleName{Kind: policy.Tenant, Name: "acme"}

func set(t *testing.T, s *Service, name RuleName, limit string, seconds int64) {
	t.Helper()
	_, err := s.SetRule(t.Context(), SetRule{RuleName: name, Settings: policy.Settings{Limit: new(limits(t, limit))}, ForSeconds: seconds})
	check(t, err)
}

func wantLimit(t *testing.T, s *Service, want string) {
	t.Helper()
	p, err := s.Policy(t.Context(), PolicyQuery{Tenant: "acme"})
	if err != nil || p.Limit != want {
		t.Errorf("limit is %q (%v), want %q", p.Limit, err, want)
	}
}

// countingStore counts the rules that are read.
type countingStore struct {
	store.Store
	read int
}

func (c *countingStore) Rules(ctx context.Context, after int64) ([]policy.Rule, int64, error) {
	rules, version, err := c.Store.Rules(ctx, after)
	c.read += len(rules)
	return rules, version, err
}

func TestRulesAreReadOnce(t *testing.T) {
	db := memstore.New()
	counted := &countingStore{Store: db}
	writer, reader := New(db), New(counted)
	set(t, writer, RuleName{Kind: policy.Default}, "1/s", 0)
	wantLimit(t, reader, "1/s")
	set(t, writer, acme, "2/s", 0)
	wantLimit(t, reader, "2/s")
	wantLimit(t, reader, "2/s")
	_, err := writer.DeleteRule(t.Context(), DeleteRule{RuleName: acme})
	check(t, err)
	wantLimit(t, reader, "1/s")
	if counted.read != 3 {
		t.Errorf("read %d rules for 3 changes", counted.read)
	}
	check(t, db.DeletePool(t.Context()))
	wantLimit(t, reader, "")
}

func TestTemporaryRulesExpireByTheDatabaseClock(t *testing.T) {
	db := memstore.New()
	db.SetClockOffset(-24 * time.Hour)
	s := New(db)
	set(t, s, acme, "1/s", 0)
	set(t, s, acme, "2/s", 3600)
	wantLimit(t, s, "2/s")
	db.SetClockOffset(-23 * time.Hour)
	wantLimit(t, s, "1/s")
	if rules, err := s.ListRules(t.Context(), RuleQuery{}); err != nil || len(rules) != 1 {
		t.Errorf("listed %v, %v", rules, err)
	}
	_, err := s.SetRule(t.Context(), SetRule{RuleName: acme, Settings: policy.Settings{Weight: new(2)}, ForSeconds: 60})
	check(t, err)
	wantLimit(t, s, "1/s") // the expired limit does not come back
}

func TestTheLatestPauseSaysWhenItEnds(t *testing.T) {
	for _, target := range []Target{{Tenant: "acme"}, {Pattern: "a*"}, {All: true}} {
		db := memstore.New()
		s := New(db)
		after := func(wait time.Duration, lifetimes ...int64) bool {
			db.SetClockOffset(0)
			for _, target.ForSeconds = range lifetimes {
				_, err := s.Pause(t.Context(), target)
				check(t, err)
			}
			db.SetClockOffset(wait)
			p, err := s.Policy(t.Context(), PolicyQuery{Tenant: "acme"})
			check(t, err)
			pool, err := s.Overview(t.Context())
			if check(t, err); pool.Paused != (p.Paused && target.All) {
				t.Errorf("%+v: the pool's pause is %v", target, pool.Paused)
			}
			return p.Paused
		}
		if !after(0, 3600) || after(2*time.Hour, 0, 3600) || !after(2*time.Hour, 3600, 0) {
			t.Errorf("%+v ends at the wrong time", target)
		}
	}
}

// heldStore holds its first edit until others have come as far.
type heldStore struct {
	store.Store
	read  *sync.WaitGroup
	first sync.Once
}

func (h *heldStore) EditRules(ctx context.Context, by string, rules []policy.Rule) error {
	h.first.Do(h.read.Done)
	h.read.Wait()
	return h.Store.EditRules(ctx, by, rules)
}

func TestConcurrentEditsKeepEachOthersFields(t *testing.T) {
	db := memstore.New()
	s := New(db)
	var edits, read sync.WaitGroup
	read.Add(4)
	for _, fields := range []policy.Settings{{Weight: new(2)}, {Concurrency: new(3)}, {Shadow: new(true)}, {Adaptive: new(true)}} {
		edits.Go(func() {
			// Each is another process, and all have read the rule before any writes it.
			other := New(&heldStore{Store: db, read: &read})
			if _, err := other.SetRule(t.Context(), SetRule{RuleName: acme, Settings: fields}); err != nil {
				t.Error(err)
			}
		})
	}
	edits.Wait()
	if p, err := s.Policy(t.Context(), PolicyQuery{Tenant: "acme"}); err != nil || p.Weight != 2 || p.Concurrency != 3 || !p.Shadow || !p.Adaptive {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestAwaitRulesWaitsForEveryLiveWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := memstore.New()
		s := New(db)
		quick, slow := storetest.Join(t, db, time.Hour), storetest.Join(t, db, time.Hour)
		storetest.Join(t, db, 15*time.Second) // has crashed
		set(t, s, acme, "1/s", 0)
		caughtUp := store.Commit{Status: store.WorkerStatus{RulesVersion: 1}}
		quick.Commit(caughtUp)
		_, err := s.AwaitRules(t.Context(), Await{})
		if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Cause != Unanswered || !strings.HasSuffix(err.Error(), ": worker, worker") {
			t.Errorf("with two behind: %v", err)
		}

		start := time.Now()
		time.AfterFunc(7*time.Second, func() {
			set(t, s, acme, "2/s", 0) // a later edit is not waited for
			slow.Commit(caughtUp)
		})
		got, err := s.AwaitRules(t.Context(), Await{})
		if took := time.Since(start); err != nil || got != (InForce{Version: 1, Workers: 2}) || took < 7*time.Second || took > 7*time.Second+answerPoll {
			t.Errorf("got %+v, %v after %v", got, err, took)
		}

		storetest.Join(t, db.As(nil), time.Hour)
		if _, err := s.AwaitRules(t.Context(), Await{}); !strings.Contains(fmt.Sprint(err), "upgrade it") {
			t.Errorf("with a worker of the first release: %v", err)
		}
	})
}

func TestApplyNamesBadRows(t *testing.T) {
	rows := []Rule{{RuleName: acme}, {RuleName: acme}, {RuleName: RuleName{Kind: policy.Pause}}}
	for i := range 30 {
		rows = append(rows, Rule{RuleName: RuleName{Kind: policy.Tenant, Name: fmt.Sprint(i)}, Settings: policy.Settings{Plan: new("gold")}})
	}
	_, err := New(memstore.New()).ApplyRules(t.Context(), ApplyRules{Rules: rows})
	for _, want := range []string{`rule 2 (tenant "acme"): repeats rule 1`, "use pause and resume", `rule 4 (tenant "0"): there is no plan`, "and 12 more"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %q in: %v", want, err)
		}
	}
}

func defined(t *testing.T) (*memstore.Store, store.Pool) {
	db := memstore.New()
	pool, _, err := db.Define(t.Context(), store.Definition{Source: "nats:EVENTS", Shards: 1})
	check(t, err)
	return db, pool
}

func TestRuleThatOlderWorkersCannotReadIsAConflict(t *testing.T) {
	db := memstore.New()
	storetest.Join(t, db.As(nil), time.Hour)
	s := New(db.As(store.Formats{{Adds: "limits", NeededBy: func(r policy.Rule) bool { return r.Settings.Limit != nil }}}))
	_, err := s.SetRule(t.Context(), SetRule{RuleName: acme, Settings: policy.Settings{Limit: new(limits(t, "1/s"))}})
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Cause != Conflict || !strings.Contains(err.Error(), "upgrade or stop worker") {
		t.Errorf("got %v", err)
	}
}

func TestAnOlderOwnerIsGivenNoNewKindOfOrder(t *testing.T) {
	db := memstore.New()
	s := New(db)
	set(t, s, acme, "1/s", 0)
	storetest.Join(t, db.As(nil), time.Hour, 0, 1, 2, 3)
	_, err := s.Skip(t.Context(), Skip{Tenant: "acme"})
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Cause != Conflict || !strings.Contains(err.Error(), "upgrade or stop worker") {
		t.Errorf("skip: %v", err)
	}
	_, err = s.Resume(t.Context(), Target{Tenant: "acme"})
	check(t, err)
	if orders, err := db.Orders(t.Context()); len(orders) > 0 || err != nil {
		t.Errorf("the orders are %v, %v", orders, err)
	}
}

func TestTrafficHasEveryMinute(t *testing.T) {
	db, pool := defined(t)
	worker, _, err := db.Join(t.Context(), pool, store.WorkerInfo{TTL: time.Hour})
	check(t, err)
	then := time.Now().Add(-10 * time.Minute)
	for i, c := range []store.Commit{{Acquire: []int{0}}, {Shards: []store.ShardCommit{{Tenants: []store.TenantCommit{
		{TenantState: store.TenantState{Tenant: "a"}, Add: store.Counters{Received: 2}},
		{TenantState: store.TenantState{Tenant: "b"}, Add: store.Counters{Received: 3}},
	}}}}} {
		c.Worker, c.Number, c.Status.Clock = worker, int64(i+1), then
		_, err := db.Commit(t.Context(), &c)
		check(t, err)
	}
	for tenant, received := range map[string]int64{"": 5, "a": 2} {
		minutes, err := New(db).Traffic(t.Context(), TrafficQuery{Tenant: tenant})
		check(t, err)
		var total int64
		for i, m := range minutes {
			total += m.Received
			if (m.Received > 0) != m.At.Equal(then.Truncate(time.Minute)) || m.At.Sub(minutes[0].At) != time.Duration(i)*time.Minute {
				t.Errorf("minute %d of %q is %+v", i, tenant, m)
			}
		}
		if len(minutes) != 60 || total != received {
			t.Errorf("%q has %d messages in %d minutes", tenant, total, len(minutes))
		}
	}
}

// downBroker fails whatever changes it.
type downBroker struct{ broker.Broker }

var errDown = errors.New("the broker is down")

func (downBroker) Rewind(context.Context, time.Time) error { return errDown }
func (downBroker) Delete(context.Context) error            { return errDown }

func TestBrokerFailuresLoseNothing(t *testing.T) {
	db, before := defined(t)
	s := New(db)
	if err := s.DeletePool(t.Context(), downBroker{}); !errors.Is(err, errDown) {
		t.Errorf("delete: %v", err)
	}
	if err := s.Rewind(t.Context(), downBroker{}, time.Time{}); !errors.Is(err, errDown) {
		t.Errorf("rewind: %v", err)
	}
	// The rewind may have been applied, so what is read again must not count as a repeat.
	if after, err := db.Pool(t.Context()); err != nil || after.Generation != before.Generation+1 {
		t.Errorf("the pool is %+v, %v", after, err)
	}
}
