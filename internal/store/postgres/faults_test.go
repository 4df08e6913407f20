package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/internal/testkit/proxytest"
)

const longTTL = time.Hour

var noon = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)

// shardOf is a commit of shard 0 in which that many tenants each received and delivered a message.
func shardOf(tenants int) (c store.ShardCommit) {
	for i := range tenants {
		c.Tenants = append(c.Tenants, store.TenantCommit{
			TenantState: store.TenantState{
				Tenant: fmt.Sprintf("tenant-%06d", i), Limiter: make([]byte, 32), KeepUntil: noon,
				Status: store.TenantStatus{WaitingOn: store.WaitingOnNothing, Rate: 1, Throttle: 1},
			},
			Add: store.Counters{Received: 1, Delivered: 1, Cost: 1},
		})
	}
	return c
}

// hold returns a transaction that stays open until the test ends.
func hold(t *testing.T, s *Store) pgx.Tx {
	tx, err := s.db.Begin(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// freeze leaves a worker's commit open with its fence locked.
func freeze(t *testing.T, s *Store, w *storetest.Session) {
	_, err := hold(t, s).Exec(t.Context(), `SELECT weir.begin_tick($1, $2), weir.renew($1, $2, 99, '{}')`, s.pool, w.ID)
	must(t, err)
}

// takes has w evict all others, and reports whether it then owns the shard.
func takes(w *storetest.Session, shard int) bool {
	var evict []store.Eviction
	for _, other := range w.Commit(store.Commit{}).Workers {
		evict = append(evict, store.Eviction{Worker: other.ID, Beat: other.Beat})
	}
	return w.Commit(store.Commit{Evict: evict, Acquire: []int{shard}}).Shards[shard].Owner == w.ID
}

// abandon starts a commit, and gives up on it once the condition holds.
func abandon(t *testing.T, s *Store, c *store.Commit, once func() bool) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := s.Commit(ctx, c)
		done <- err
	}()
	eventually(t, "the commit is under way", once)
	cancel()
	if err := <-done; err == nil {
		t.Fatal("the commit was answered")
	}
}

func TestWorkerFrozenInsideATransaction(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	freeze(t, s, storetest.Join(t, s, longTTL, 0))
	brief := storetest.Join(t, s, 3*time.Second, 1)
	freeze(t, s, brief)
	taker := storetest.Join(t, s, longTTL)

	eventually(t, "the server ends the transaction of the worker with a short TTL", func() bool { return takes(taker, 1) })
	if takes(taker, 0) {
		t.Error("evicted a worker inside its transaction")
	}
	if _, err := s.Commit(t.Context(), brief.Next(store.Commit{})); !errors.Is(err, store.ErrFenced) {
		t.Errorf("the evicted worker's commit gave %v", err)
	}
}

// stall leaves a worker's fence locked by a batch whose end never reaches the server.
func stall(t *testing.T, s *Store, url string, w *storetest.Session) {
	conn, err := pgconn.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { conn.Conn().Close() })
	batch := conn.StartPipeline(t.Context())
	batch.SendQueryParams(begin, nil, nil, nil, nil)
	batch.SendQueryParams(fmt.Sprintf(`SELECT weir.begin_tick('p', %d), weir.renew('p', %[1]d, 99, '{}')`, w.ID), nil, nil, nil, nil)
	must(t, batch.Flush())
	eventually(t, "the fence is locked", func() bool {
		return number(t, s, fmt.Sprintf(`SELECT count(*) FROM pg_stat_activity WHERE pid = %d AND backend_xid IS NOT NULL`, conn.PID())) == 1
	})
}

func TestCommitCutOffBeforeItsEndIsEndedByTheTaker(t *testing.T) {
	url := pgtest.URL(t)
	s := migrated(t, url, "p")
	stall(t, s, url, storetest.Join(t, s, longTTL, 0))
	stall(t, s, url, storetest.Join(t, s, 2*time.Second, 1))
	taker := storetest.Join(t, s, longTTL)

	eventually(t, "the worker with a short TTL is evicted", func() bool { return takes(taker, 1) })
	if takes(taker, 0) {
		t.Error("ended a transaction that is younger than its worker's TTL")
	}
}

// behindProxy allows the store one connection of each kind, so a lost one must be replaced.
func behindProxy(t *testing.T, url string) (*Store, *proxytest.Proxy) {
	p, url := proxytest.StartURL(t, url)
	return open(t, withOption(t, url, "pool_max_conns", "1"), "p"), p
}

func TestWorkerFrozenWhileSendingHoldsNoLock(t *testing.T) {
	url := pgtest.URL(t)
	direct := migrated(t, url, "p")
	s, p := behindProxy(t, url)
	w := storetest.Join(t, s, longTTL, 0)
	var sent atomic.Int64
	proxytest.Trap{ToServer: true, Release: make(chan struct{}), Find: func(data []byte) int {
		if sent.Add(int64(len(data))) <= 100_000 {
			return -1
		}
		p.Silence()
		return 0
	}}.Set(t, p)
	abandon(t, s, w.Next(store.Commit{Shards: []store.ShardCommit{shardOf(1000)}}), func() bool { return sent.Load() > 100_000 })
	if !takes(storetest.Join(t, direct, longTTL), 0) {
		t.Error("half a commit kept its worker from being evicted")
	}
}

func TestCommitWhoseAnswerIsLostAppliesOnce(t *testing.T) {
	url := pgtest.URL(t)
	direct := migrated(t, url, "p")
	s, p := behindProxy(t, url)
	w := storetest.Join(t, s, longTTL, 0)
	c := store.Commit{Shards: []store.ShardCommit{shardOf(1)}}
	w.Commit(c)
	received := func() int64 { return number(t, direct, `SELECT (counters).received FROM weir.tenants`) }

	silenced := make(chan func(), 1)
	proxytest.Trap{Release: make(chan struct{}), Find: func(data []byte) int {
		if !bytes.Contains(data, []byte("COMMIT")) {
			return -1
		}
		silenced <- p.Silence()
		return 0
	}}.Set(t, p)
	lost := w.Next(c)
	abandon(t, s, lost, func() bool { return len(silenced) > 0 && received() == 2 })
	eventually(t, "the silent connection leaves the pool", func() bool { return s.ticks.Stat().TotalConns() == 0 })
	heal := <-silenced
	heal()
	_, err := s.Commit(t.Context(), lost)
	must(t, err)
	if n := received(); n != 2 {
		t.Errorf("two commits counted %d", n)
	}
}

func TestReadOnlyConnectionsAreReplaced(t *testing.T) {
	url := pgtest.URL(t)
	s := migrated(t, withOption(t, url, "pool_max_conns", "1"), "p")
	w := storetest.Join(t, s, longTTL)
	_, err := s.ticks.Exec(t.Context(), `SET default_transaction_read_only = on`)
	must(t, err)
	if _, err := s.Commit(t.Context(), w.Next(store.Commit{})); err == nil || IsSetupError(err) || errors.Is(err, store.ErrFenced) {
		t.Fatalf("a read-only server gave %v", err)
	}
	w.Commit(store.Commit{})

	// A sink's statements run outside a transaction.
	exec(t, s, `SET default_transaction_read_only = on`)
	if _, err := s.db.Exec(t.Context(), `DELETE FROM weir.caps`); err == nil {
		t.Fatal("wrote to a read-only server")
	}
	exec(t, s, `DELETE FROM weir.caps`)
}

func TestCommitsDoNotWaitForOperators(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	w := storetest.Join(t, s, time.Minute, 0)
	c := shardOf(1)
	c.Dead = []store.DeadLetter{{Tenant: "acme"}}
	w.Store(noon, c)
	must(t, s.EditRules(t.Context(), "", []policy.Rule{{Key: policy.Key{Kind: policy.Pause}}}))
	_, err := hold(t, s).Exec(t.Context(), `
		UPDATE weir.versions SET version = 99; DELETE FROM weir.rules; DELETE FROM weir.dead_letters;
		SELECT FROM weir.pools FOR UPDATE; SELECT FROM weir.shards WHERE shard = 1 FOR UPDATE`)
	must(t, err)
	v := w.Commit(store.Commit{Shards: []store.ShardCommit{c}, Acquire: []int{1, 2}})
	if v.Version != 1 || v.Shards[1].Owner != 0 || v.Shards[2].Owner != w.ID {
		t.Errorf("got %+v", v)
	}
}

func TestTickIsDurableAndEndsWithinItsTTL(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	w := storetest.Join(t, s, 100*time.Second)
	for server, want := range map[string]string{"off": "on", "local": "on", "remote_apply": "remote_apply"} {
		var got string
		b := newBatch(begin, `SET LOCAL synchronous_commit = `+server)
		b.Queue(beginTick, s.pool, w.ID)
		b.Queue(`SELECT concat_ws(' ', current_setting('synchronous_commit'), current_setting('idle_in_transaction_session_timeout'),
			current_setting('lock_timeout'), current_setting('statement_timeout'))`).QueryRow(into(&got))
		must(t, b.commit(t.Context(), s.db))
		if want += " 40s 1min 80s"; got != want {
			t.Errorf("with %s: got %q, want %q", server, got, want)
		}
	}
	if n := number(t, s, `SELECT count(*) FROM pg_settings WHERE source = 'session'`); n > 0 {
		t.Errorf("%d settings outlived their transaction", n)
	}
}
