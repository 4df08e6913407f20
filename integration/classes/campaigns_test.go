package classes

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

const (
	codes, kept, purged = "otp", "campaign-1", "campaign-2"
	// queuedCodes is how many codes wait together, to show their priority.
	queuedCodes = 40
)

var contract = checker.Limit{Algorithm: checker.TokenBucket, Count: 20, Period: time.Second, Burst: 20}

// campaigns is a pool in which one customer sends two campaigns and its login codes.
type campaigns struct {
	*rig.Pool
	t *testing.T
	// calm has the spans without a hand-over.
	calm []checker.Scope

	mu sync.Mutex
	// order has each request's class, as Weir-Class gave it.
	order                []string
	counts               map[string]int
	publishedAt, reached map[string]time.Time // of codes, by ID
}

func TestCodesPassTheirCustomersCampaigns(t *testing.T) {
	shareTheMachine(t)
	rig.Each(t, rig.BrokersOr(rig.NATS), func(t *testing.T, kind rig.Kind) {
		shareTheMachine(t)
		size := rig.Size(3000, 100_000)
		p := &campaigns{
			Pool: newPool(t, kind, "WEIR_DEFAULT_LIMIT=20/s", rig.OneAtATime), t: t,
			counts: map[string]int{}, publishedAt: map[string]time.Time{}, reached: map[string]time.Time{},
		}
		p.Receiver.Script(p.answer)
		p.Run("limit", "set", "--default", "--class", codes, "--priority", "9")
		workers := p.Start(3)
		dump(p.Pool, customer, size, kept, purged)
		p.AwaitTenant(customer, "have both campaigns", func(s admin.Tenant) bool { return s.Received == int64(2*size) })
		p.wantCodesFirst()

		// They go one at a time, so codes that came faster than a busy machine answers would leave the campaigns no turn.
		endCodes := p.Flow(rig.Traffic{Tenants: []string{customer}, Rate: rig.Size(4.0, 10), Edit: p.makeCode})
		p.runCalmly()
		for _, w := range workers {
			w.Stop()
			p.Start(1)
		}
		p.runCalmly()
		crash := rig.Crash{Tenants: []string{customer}, From: p.AwaitCommitted([]string{customer})}
		owner, _ := p.Owner(customer, nil)
		owner.Kill()
		crash.To = time.Now()
		p.Start(1)
		p.runCalmly()
		endCodes()

		dropped := rig.JSON[admin.Count](p.Pool, "tenant", "purge", customer, "--class", purged, "--yes").Count
		// The one request in flight may be that campaign's.
		p.awaitMore(2, kept)
		sent, lifted := p.count(purged), time.Now()
		p.Run("limit", "set", customer, "unlimited")
		p.AwaitAccepted(customer, p.Published(customer)-size)
		shown := p.AwaitTenant(customer, "have nothing waiting", func(s admin.Tenant) bool { return s.Backlog+s.Held == 0 })
		p.Stop()

		rig.Check(t, rig.Want(p.count(purged) == sent, "%d messages were sent after their purge", p.count(purged)-sent))
		rest, gone := classOf(shown, kept), classOf(shown, purged)
		rig.Check(t, rig.Want(rest.Delivered == int64(size) && rest.Dropped == 0 && gone.Dropped == dropped && gone.Delivered+dropped == int64(size) && dropped > 0,
			"after a purge of %d, the campaigns are %+v and %+v", dropped, rest, gone))
		h := p.History()
		rig.Check(t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), rig.CheckLimit(h, contract, 1, checker.Scope{To: lifted}),
			rig.Want(h.Dropped == int(dropped) && len(h.Dead) == 0, "%d were dropped, and %d are dead", h.Dropped, len(h.Dead)))
		rig.Check(t, rig.CheckRepeats(h, crash)...)
		p.judgeCalm(h)
	})
}

func (p *campaigns) answer(r rig.Request) rig.Answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	class := r.Header.Get("Weir-Class")
	rig.Check(p.t, rig.Want(class == r.Header.Get(rig.ClassHeader), "message %s came in class %q", r.ID, class))
	if p.order = append(p.order, class); r.Earlier == 0 {
		if p.counts[class]++; class == codes {
			p.reached[r.ID] = r.At
		}
	}
	return rig.Answer{}
}

func (p *campaigns) makeCode(m *rig.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m.Class, p.publishedAt[m.ID] = codes, time.Now()
}

// count is how many different messages of the class have arrived.
func (p *campaigns) count(class string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[class]
}

func (p *campaigns) awaitMore(n int, classes ...string) {
	p.t.Helper()
	goals := map[string]int{}
	for _, class := range classes {
		goals[class] = p.count(class) + n
	}
	for class, goal := range goals {
		rig.Await(p.t, "class "+class, func() error { return rig.Want(p.count(class) >= goal, "it has %d of %d", p.count(class), goal) })
	}
}

// wantCodesFirst lets waiting codes go at once. As equals, the campaigns would send two messages for each code.
func (p *campaigns) wantCodesFirst() {
	p.t.Helper()
	p.Run("tenant", "pause", customer, "--class", codes, "--wait")
	dump(p.Pool, customer, queuedCodes, codes)
	p.AwaitTenant(customer, "have its codes", func(s admin.Tenant) bool { return classOf(s, codes).Received == queuedCodes })
	p.awaitMore(2, kept, purged)
	rig.Check(p.t, rig.Want(p.count(codes) == 0, "%d codes passed their pause", p.count(codes)))
	p.Run("tenant", "resume", customer, "--class", codes)
	p.awaitMore(queuedCodes-p.count(codes), codes)

	p.mu.Lock()
	defer p.mu.Unlock()
	between := 0
	for rest, seen := p.order[slices.Index(p.order, codes):], 0; seen < queuedCodes; rest = rest[1:] {
		if rest[0] == codes {
			seen++
		} else {
			between++
		}
	}
	p.t.Logf("%d other messages went between %d waiting codes", between, queuedCodes)
	rig.Check(p.t, rig.Want(between < rig.Size(queuedCodes, 1), "the codes did not go first"))
}

// runCalmly starts once the codes have caught up, since until then the campaigns get no turn. On Kafka the shard
// can move before the crashed worker's partition of the source does, so it first waits for the codes that are still there.
func (p *campaigns) runCalmly() {
	p.t.Helper()
	p.mu.Lock()
	published := queuedCodes + len(p.publishedAt)
	p.mu.Unlock()
	p.awaitMore(published-p.count(codes)+1, codes)
	p.awaitMore(3, codes, kept, purged)
	from := time.Now()
	p.awaitMore(rig.Size(3, 55), codes, kept, purged)
	p.calm = append(p.calm, checker.Scope{From: from, To: time.Now()})
}

func (p *campaigns) judgeCalm(h checker.History) {
	p.t.Helper()
	var waits []time.Duration
	least := 2.0
	for _, span := range p.calm {
		use, err := h.Use(contract, span)
		rig.Must(p.t, err)
		least = min(least, use[customer])
		for id, at := range p.publishedAt {
			// One from the span's last moment may have met the hand-over.
			if at.After(span.From) && at.Before(span.To.Add(-250*time.Millisecond)) {
				waits = append(waits, p.reached[id].Sub(at))
			}
		}
	}
	p.t.Logf("outside hand-overs at least %.1f%% of the limit was used; the crash repeated %d", 100*least, len(h.Duplicates()))
	if rig.Full() {
		slices.Sort(waits)
		p99 := waits[len(waits)*99/100]
		p.t.Logf("the p99 of %d codes is %v", len(waits), p99)
		rig.Check(p.t, rig.Want(p99 < 250*time.Millisecond && least >= 0.98, "the codes are too late, or the limit is not used"))
	}
}
