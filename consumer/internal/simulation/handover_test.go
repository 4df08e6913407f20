package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testkit/checker"
)

// busyPool has three workers, tenants with a backlog, and quiet ones, which show whether the source is read.
type busyPool struct {
	*pool
	busy, quiet []string
}

const busyLatency = 50 * time.Millisecond

var busyLimit = bucket(10, 5)

func onABusyPool(t *testing.T, script func(p busyPool)) {
	onBoth(t, spell(busyLimit), func(pool *pool) {
		p := busyPool{pool, names("busy", 30), names("quiet", 8)}
		p.setRule(policy.Pattern, "busy*", policy.Settings{Concurrency: new(1)})
		p.answerIn(busyLatency)
		p.work(3)
		p.dump(270, p.busy...)
		end := p.trickle(200*time.Millisecond, p.quiet...)
		time.Sleep(2100 * time.Millisecond)
		script(p)
		end()
		p.wantKept(busyLimit, checker.Scope{})
		time.Sleep(30 * time.Second)
		h := p.seen()
		p.check("loss", h.CheckLoss())
		p.check("order", p.seen(p.busy...).CheckOrder(checker.Strict, 0))
		want(p.pool, "dead letters", len(h.Dead), 0)
	}, sixteenShards)
}

// wantPause expects the longest pause since then to be in that range, and the limit to be in full use again.
func (p busyPool) wantPause(since time.Time, least, most time.Duration) {
	p.t.Helper()
	busy, quiet := checker.Scope{Tenants: p.busy, From: since, To: time.Now()}, checker.Scope{Tenants: p.quiet, From: since, To: time.Now()}
	p.wantUsed(busyLimit, observe(6*time.Second, p.busy...))
	wantBetween(p.pool, "the longest pause of a backlog", p.longestPause(busy), least, most)
	wantAtMost(p.pool, "the longest wait of a quiet tenant", p.longestWait(quiet), most)
}

func TestPromiseAHandOverPausesUnderASecondAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	onABusyPool(t, func(p busyPool) {
		began := time.Now()
		for _, w := range slices.Clone(p.workers) {
			w.stop()
			p.must(w.err)
			time.Sleep(1100 * time.Millisecond)
			p.work(1)
		}
		p.work(2)
		p.wantPause(began, 0, busyLatency+time.Second)
		p.check("duplicates", p.seen().CheckDuplicates(0))
	})
}

// The lead is the worst to lose, since on NATS it reads the source for all.
func TestPromiseACrashPausesForALeaseAndRepeatsOnlyTheLastMoment(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*worker){
		"crash": (*worker).crash, "freeze": func(w *worker) { w.freeze(12 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			onABusyPool(t, func(p busyPool) {
				time.Sleep(630 * time.Millisecond) // long after any whole second, and shortly before a commit
				victim, struck := p.lead(), time.Now()
				others := slices.DeleteFunc(slices.Clone(p.busy), func(tenant string) bool { return p.owner(tenant) == victim })
				strike(victim)
				p.wantUsed(busyLimit, observe(11*time.Second, others...))
				time.Sleep(4 * time.Second)
				// The lease runs from the last commit, which is up to a quarter of a second older than the crash.
				const sinceCommit = 250 * time.Millisecond
				p.wantPause(struck, p.engine.Info.TTL-sinceCommit, 13*time.Second)
				first := map[int]request{}
				for _, tenant := range slices.Concat(p.busy, p.quiet) {
					for _, r := range p.delivered(tenant) {
						earlier, again := first[r.id]
						if !again {
							first[r.id] = r
						} else if earlier.worker != victim || earlier.answered.Before(struck.Add(-sinceCommit-clockJitter)) || earlier.key != r.key {
							p.t.Errorf("message %d came again, though %s had delivered it %s before", r.id, earlier.worker.name, struck.Sub(earlier.answered))
						}
					}
				}
			})
		})
	}
}

func TestPromiseACrashForfeitsLittleOfAQuota(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		limit string
		// forfeit is 4% of the quota or one message, whichever is more.
		quota, forfeit int
	}{{"20/h log", 20, 1}, {"1000/day fixed", 1000, 40}} {
		t.Run(c.limit, func(t *testing.T) {
			story(t, c.limit, func(p *pool) {
				// One crash comes in the middle of a burst. The other is worse: next to nothing of what was set aside is spent.
				const crashes = 2
				for _, n := range [crashes]int{c.quota / 5, 1} {
					w := p.startWorker()
					time.Sleep(13 * time.Second)
					before := len(p.delivered("acme"))
					p.send("acme", n)
					for i := 0; i < 5000 && len(p.delivered("acme")) <= before+n/2; i++ {
						time.Sleep(time.Millisecond)
					}
					w.crash()
				}
				p.startWorker()
				p.send("acme", c.quota)
				time.Sleep(time.Minute)
				wantBetween(p, "deliveries", len(p.delivered("acme")), c.quota-crashes*c.forfeit, c.quota)
			})
		})
	}
}

func TestACleanStopForfeitsNothing(t *testing.T) {
	t.Parallel()
	story(t, "1000/day fixed", func(p *pool) {
		for range 5 {
			w := p.work(1)[0]
			p.send("acme", 150)
			time.Sleep(100 * time.Millisecond)
			w.stop()
		}
		p.work(1)
		p.send("acme", 1000)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 1000, 1000)
		want(p, "repeats", p.wantInOrder("acme"), 0)
	})
}
