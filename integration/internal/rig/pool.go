package rig

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// Pool is a source, a database and a receiver, and the environment that ties workers and commands to them.
type Pool struct {
	Broker      Broker
	Receiver    *Receiver
	DatabaseURL string
	// Env is the whole environment of what starts from now on, as NAME=value. The last of a name wins.
	Env []string
	// Binary is the program of the workers and commands that start from now on.
	Binary string

	t       testing.TB
	workers []*Worker
	reports *admin.Service
	// publishing is shared by the publishes under way, whose messages may arrive before they are acknowledged.
	publishing sync.RWMutex

	mu        sync.Mutex
	numbered  map[string]int
	counts    map[string]int
	published []published
}

type published struct {
	tenant, class, id, orderKey string
	cost                        int64
	position                    Position
	at                          time.Time
}

// New returns a pool with no workers, on a broker and a database of its own. Unless env says otherwise, it is
// unlimited and delivers to its receiver.
func New(t testing.TB, kind Kind, env ...string) *Pool {
	t.Helper()
	return NewOn(t, NewBroker(t, kind), pgtest.URL(t), env...)
}

// NewOn is New for a test that starts its own servers.
func NewOn(t testing.TB, broker Broker, databaseURL string, env ...string) *Pool {
	t.Helper()
	receiver := NewReceiver(t)
	p := &Pool{
		Broker: broker, Receiver: receiver, DatabaseURL: databaseURL, Binary: Binary(t),
		Env: slices.Concat([]string{
			"WEIR_DATABASE_URL=" + databaseURL, "WEIR_SINK=" + receiver.URL,
			"WEIR_DEFAULT_LIMIT=unlimited", "WEIR_HTTP_ADDR=127.0.0.1:0",
		}, broker.Env(), env),
		t: t, numbered: map[string]int{}, counts: map[string]int{},
	}
	p.openReports()
	return p
}

// Published returns how many messages of the tenant the source has acknowledged.
func (p *Pool) Published(tenant string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[tenant]
}

// AwaitDelivered waits until the receiver has accepted all that the tenants have published. None means all of them.
func (p *Pool) AwaitDelivered(tenants ...string) {
	p.t.Helper()
	if len(tenants) == 0 {
		p.mu.Lock()
		tenants = slices.Sorted(maps.Keys(p.counts))
		p.mu.Unlock()
	}
	for _, tenant := range tenants {
		p.AwaitAccepted(tenant, p.Published(tenant))
	}
}

// AwaitAccepted waits until the receiver has accepted n different messages of the tenant.
func (p *Pool) AwaitAccepted(tenant string, n int) {
	p.t.Helper()
	// In steps, so that patience bounds a stall and not the whole of a backlog. On a busy machine, requests that go one
	// at a time can take a tenth of a second each.
	for got := p.Receiver.Accepted(tenant); got < n; {
		goal := min(got+Size(200, 50_000), n)
		Await(p.t, "deliveries", func() error {
			got = p.Receiver.Accepted(tenant)
			return Want(got >= goal, "tenant %q has %d of %d", tenant, got, n)
		})
	}
}

// AwaitProgress waits until each tenant has had n more messages delivered.
func (p *Pool) AwaitProgress(tenants []string, n int) {
	p.t.Helper()
	goals := make([]int, len(tenants))
	for i, tenant := range tenants {
		goals[i] = p.Receiver.Accepted(tenant) + n
	}
	for i, tenant := range tenants {
		p.AwaitAccepted(tenant, goals[i])
	}
}

// History returns what was published, what reached the receiver, and the pool's dead letters and dropped count.
// To judge loss, end the traffic first.
func (p *Pool) History() checker.History {
	p.t.Helper()
	h := checker.History{Requests: p.Receiver.Requests(), Dropped: int(p.Overview().Totals.Dropped)}
	for _, letter := range p.DeadLetters() {
		h.Dead = append(h.Dead, checker.Ref{Tenant: letter.Tenant, ID: p.idOf(letter)})
	}
	p.publishing.Lock()
	defer p.publishing.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	slices.SortStableFunc(p.published, func(a, b published) int { return cmp.Compare(a.position.Offset, b.position.Offset) })
	for _, m := range p.published {
		h.Published = append(h.Published, checker.Message{
			Tenant: m.tenant, Class: m.class, Partition: m.position.Partition, ID: m.id, Cost: m.cost, OrderKey: m.orderKey,
		})
	}
	return h
}

// Latencies returns, shortest first, how long the tenants' messages took from publishing to their first request.
// It covers those that were published since the given time and have arrived.
func (p *Pool) Latencies(since time.Time, tenants ...string) []time.Duration {
	sent := map[checker.Ref]time.Time{}
	p.mu.Lock()
	for _, m := range p.published {
		if !m.at.Before(since) && slices.Contains(tenants, m.tenant) {
			sent[checker.Ref{Tenant: m.tenant, ID: m.id}] = m.at
		}
	}
	p.mu.Unlock()
	var latencies []time.Duration
	for _, r := range p.Receiver.Requests() {
		ref := checker.Ref{Tenant: r.Tenant, ID: r.ID}
		if at, waiting := sent[ref]; waiting {
			latencies = append(latencies, r.At.Sub(at))
			delete(sent, ref)
		}
	}
	slices.Sort(latencies)
	return latencies
}

// AwaitDelayLog waits until at least n messages wait in the delay log.
func (p *Pool) AwaitDelayLog(n int) {
	p.t.Helper()
	Await(p.t, "the delay log to fill", func() error {
		backlog := p.Overview().Backlog
		records, _ := p.Broker.DelaySize()
		return Want(backlog >= int64(n) && records > 0, "it holds %d of %d messages, in %d records", backlog, n, records)
	})
}

// AwaitTrimmed waits until the delay log is empty.
func (p *Pool) AwaitTrimmed() {
	p.t.Helper()
	Await(p.t, "the delay log to be trimmed", func() error {
		held, _ := p.Broker.DelaySize()
		return Want(held == 0, "it holds %d records", held)
	})
}
