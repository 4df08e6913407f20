package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

// clockJitter allows for workers' clocks, which may be half of it ahead or behind.
const clockJitter = 10 * time.Millisecond

func bucket(perSecond, burst int64) checker.Limit {
	return checker.Limit{Count: perSecond, Period: time.Second, Burst: burst}
}

func perSecond(count int64, algorithm checker.Algorithm) checker.Limit {
	return checker.Limit{Algorithm: algorithm, Count: count, Period: time.Second}
}

// spell writes the checker's limits as an operator would.
func spell(list ...checker.Limit) string {
	texts := make([]string, len(list))
	for i, l := range list {
		texts[i] = fmt.Sprintf("%d/%ds %s", l.Count, l.Period/time.Second, []string{"token", "leaky", "fixed", "log", "sliding"}[l.Algorithm])
		if l.Burst > 0 {
			texts[i] += fmt.Sprint(" burst=", l.Burst)
		}
		if l.Messages {
			texts[i] += " messages"
		}
		if l.Delivered {
			texts[i] += " delivered"
		}
	}
	return strings.Join(texts, " + ")
}

func names(prefix string, n int) []string {
	tenants := make([]string, n)
	for i := range tenants {
		tenants[i] = fmt.Sprint(prefix, i)
	}
	return tenants
}

func (p *pool) view() store.View {
	p.t.Helper()
	view, err := p.store.View(p.t.Context())
	p.must(err)
	return view
}

// owner returns the worker that has the tenant's shard.
func (p *pool) owner(tenant string) *worker {
	view := p.view()
	return p.workerOf(view, view.Shards[message.ShardOf(tenant, len(view.Shards))].Owner)
}

func (p *pool) lead() *worker {
	view := p.view()
	return p.workerOf(view, view.Lead)
}

func (p *pool) workerOf(view store.View, id store.WorkerID) *worker {
	row := view.Workers[slices.IndexFunc(view.Workers, func(row store.WorkerRow) bool { return row.ID == id })]
	return p.workers[slices.IndexFunc(p.workers, func(w *worker) bool { return w.name == row.Name })]
}

// apart returns n tenants that have different owners.
func (p *pool) apart(prefix string, n int) (tenants []string) {
	owners := map[*worker]bool{}
	for i := 0; len(tenants) < n; i++ {
		if name := fmt.Sprint(prefix, i); !owners[p.owner(name)] {
			owners[p.owner(name)], tenants = true, append(tenants, name)
		}
	}
	return tenants
}

// answerIn has the sink accept everything, after that long.
func (p *pool) answerIn(latency time.Duration) {
	p.setAnswer(func(*sinks.Message) (time.Duration, error) { return latency, nil })
}

// dump publishes n messages of each tenant, taking them in turn.
func (p *pool) dump(n int, tenants ...string) {
	for range n {
		for _, tenant := range tenants {
			p.send(tenant, 1)
		}
	}
}

// trickle publishes one message of each tenant at every interval, until end is called.
func (p *pool) trickle(interval time.Duration, tenants ...string) (end func()) {
	ended := make(chan struct{})
	end = sync.OnceFunc(func() { close(ended) })
	p.t.Cleanup(end)
	go func() {
		for {
			p.dump(1, tenants...)
			select {
			case <-time.After(interval):
			case <-ended:
				return
			}
		}
	}()
	return end
}

// observe lets time pass, and returns it as the scope of those tenants. None means all.
func observe(d time.Duration, tenants ...string) checker.Scope {
	from := time.Now()
	time.Sleep(d)
	return checker.Scope{Tenants: tenants, From: from, To: time.Now()}
}

// seen returns the history of those tenants, for the checker. None means all.
func (p *pool) seen(tenants ...string) (h checker.History) {
	includes := func(tenant string) bool { return tenants == nil || slices.Contains(tenants, tenant) }
	for _, row := range p.deadLetters() {
		if includes(row.Tenant) {
			dead, err := p.store.DeadLetter(p.t.Context(), row.ID)
			p.must(err)
			m, err := message.Unmarshal(dead.Message)
			p.must(err)
			h.Dead = append(h.Dead, checker.Ref{Tenant: dead.Tenant, ID: strconv.Itoa(idOf(m.Body))})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, m := range p.published {
		if includes(m.tenant) {
			h.Published = append(h.Published, checker.Message{
				Tenant: m.tenant, Class: m.class, Partition: m.partition, ID: strconv.Itoa(id), Cost: m.cost, OrderKey: m.key,
			})
		}
	}
	for _, r := range p.requests {
		if includes(r.tenant) {
			h.Requests = append(h.Requests, r.checked())
		}
	}
	return h
}

func (r *request) checked() checker.Request {
	return checker.Request{
		At: r.at.Add(clockJitter / 2), Took: r.answered.Sub(r.at), Tenant: r.tenant, ID: strconv.Itoa(r.id), Key: r.key, Accepted: r.accepted || r.skipped,
		Free: r.skipped || r.answer.Unsent, Cost: r.answer.Cost, Settled: r.answer.Settled && !r.unanswered,
	}
}

func (p *pool) check(what string, err error) {
	p.t.Helper()
	if err != nil {
		p.t.Errorf("%s: %v", what, err)
	}
}

// wantKept expects no request in the scope to be over the limit.
func (p *pool) wantKept(limit checker.Limit, scope checker.Scope) {
	p.t.Helper()
	scope.Jitter = clockJitter
	p.check(spell(limit), p.seen(scope.Tenants...).CheckLimit(limit, scope))
}

// use returns the share of the limit that the scope's worst served tenant used, in percent.
func (p *pool) use(limit checker.Limit, scope checker.Scope) (least float64) {
	p.t.Helper()
	use, err := p.seen(scope.Tenants...).Use(limit, scope)
	p.must(err)
	least = 1e9
	for _, share := range use {
		least = min(least, 100*share)
	}
	return least
}

// wantUsed expects each tenant in the scope to have had the promised 98% of the limit, and no more than it allows.
func (p *pool) wantUsed(limit checker.Limit, scope checker.Scope) {
	p.t.Helper()
	wantAtLeast(p, "the use of "+spell(limit)+" in percent", p.use(limit, scope), 98)
	p.wantKept(limit, scope)
}

// longestWait returns the longest time from publishing to the first delivery, among those tenants'
// messages that were published in the scope. One that is not delivered has waited until now.
func (p *pool) longestWait(scope checker.Scope) (longest time.Duration) {
	p.t.Helper()
	started := map[int]time.Time{}
	for _, tenant := range scope.Tenants {
		for _, r := range slices.Backward(p.delivered(tenant)) {
			started[r.id] = r.at
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	longest = -1
	for id, m := range p.published {
		if slices.Contains(scope.Tenants, m.tenant) && !m.at.Before(scope.From) && m.at.Before(scope.To) {
			longest = max(longest, cmp.Or(started[id], time.Now()).Sub(m.at))
		}
	}
	if longest < 0 {
		p.t.Fatalf("%q published nothing that could have waited", scope.Tenants)
	}
	return longest
}

// longestPause returns the longest part of the scope in which one of its tenants had no delivery.
func (p *pool) longestPause(scope checker.Scope) (longest time.Duration) {
	for _, tenant := range scope.Tenants {
		last := scope.From
		for _, r := range p.delivered(tenant) {
			if r.at.After(scope.From) && r.at.Before(scope.To) {
				longest, last = max(longest, r.at.Sub(last)), r.at
			}
		}
		longest = max(longest, scope.To.Sub(last))
	}
	return longest
}

// busiestSecond returns the most requests that started within a second.
func (p *pool) busiestSecond() (most int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := 0
	for i, r := range p.requests {
		for r.at.Sub(p.requests[first].at) >= time.Second {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}

// wantAtLeast and wantAtMost hold a figure to its promise. They log it, so that -v shows what the manual may say.
func wantAtLeast[T cmp.Ordered](p *pool, what string, got, least T) {
	p.t.Helper()
	if p.t.Logf("%s: %v", what, got); got < least {
		p.t.Errorf("%s is %v; want at least %v", what, got, least)
	}
}

func wantAtMost[T cmp.Ordered](p *pool, what string, got, most T) {
	p.t.Helper()
	if p.t.Logf("%s: %v", what, got); got > most {
		p.t.Errorf("%s is %v; want at most %v", what, got, most)
	}
}

func wantBetween[T cmp.Ordered](p *pool, what string, got, least, most T) {
	p.t.Helper()
	if p.t.Logf("%s: %v", what, got); got < least || got > most {
		p.t.Errorf("%s is %v; want %v to %v", what, got, least, most)
	}
}

func (p *pool) requestsOf(tenant string) []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r request) bool { return r.tenant != tenant })
}
