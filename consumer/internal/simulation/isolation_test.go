package simulation

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

// noWait is how long a quiet tenant's message may take when nothing holds it up. It makes a few calls of 2 ms on its way.
const noWait = 50 * time.Millisecond

// The flood is many times the buffer, and is on the quiet tenants' shard. The source gives it up in about a second,
// the delay log needs 10 s to take it, and its limit 100 s to send it. Quiet tenants may wait for the first of these only.
func TestPromiseAFloodDelaysOthersOnlyWhileTheSourceIsRead(t *testing.T) {
	t.Parallel()
	const flood = 10_000
	limit, quiet := bucket(100, 100), names("quiet", 4)
	floods := map[string]func(p *pool){
		"all at once": func(p *pool) {
			p.send("flood", flood)
			reading := checker.Scope{Tenants: quiet, From: time.Now()}
			for p.sourceLag() > int64(len(quiet)) {
				time.Sleep(10 * time.Millisecond)
			}
			reading.To = time.Now()
			time.Sleep(noWait)
			wantAtMost(p, "the time to read the source", reading.To.Sub(reading.From), time.Second)
			wantAtMost(p, "the longest wait meanwhile", p.longestWait(reading), reading.To.Sub(reading.From)+noWait)
		},
		"no faster than it is read": func(p *pool) {
			arriving := checker.Scope{Tenants: quiet, From: time.Now()}
			for range flood / 50 {
				p.send("flood", 50)
				time.Sleep(10 * time.Millisecond)
			}
			arriving.To = time.Now()
			wantAtMost(p, "the longest wait while it arrives", p.longestWait(arriving), noWait)
		},
	}
	for name, arrive := range floods {
		t.Run(name, func(t *testing.T) {
			onBoth(t, spell(limit), func(p *pool) {
				p.answerIn(20 * time.Millisecond)
				p.work(1)
				end := p.trickle(110*time.Millisecond, quiet...)
				arrive(p)
				wantAtMost(p, "what is deferred by then", p.cluster.DelayRecords(), flood/3)
				var most int64
				deferring := checker.Scope{Tenants: quiet, From: time.Now()}
				for range 60 {
					time.Sleep(250 * time.Millisecond)
					most = max(most, p.view().Workers[0].Status.BufferUsed)
				}
				deferring.To = time.Now()
				end()
				wantAtMost(p, "the longest wait while it is deferred and sent", p.longestWait(deferring), noWait)
				wantBetween(p, "the most bytes in memory", most, 1, p.engine.Buffer)
				deferring.Tenants = []string{"flood"}
				p.wantUsed(limit, deferring)

				p.setLimit("flood", "unlimited")
				time.Sleep(30 * time.Second)
				p.wantEachOnceInOrder()
				wantBetween(p, "deferrals", p.totals().Deferred, flood*9/10, flood)
				want(p, "records appended", int64(p.callsSoFar()["appended"]), p.totals().Deferred)
			}, oneShard, unpacked, func(s *setup) { s.engine.Buffer, s.recordLatency = 1<<20, 800*time.Microsecond })
		})
	}
}

func (p *pool) sourceLag() int64 {
	lag, err := p.cluster.Open().Source().Lag(p.t.Context())
	p.must(err)
	return lag
}

func TestPromiseATenantsTroubleIsItsOwn(t *testing.T) {
	t.Parallel()
	troubled, quiet, steady := names("troubled", 100), names("quiet", 4), bucket(50, 50)
	answering := func(latency time.Duration, err error) func(*pool) {
		return func(p *pool) {
			p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
				if m.Tenant[0] == 't' {
					return latency, err
				}
				return 20 * time.Millisecond, nil
			})
		}
	}
	for name, trouble := range map[string]func(*pool){
		"a slow limit": func(p *pool) { p.setRule(policy.Pattern, "troubled*", policy.Settings{Limit: limits(t, "1/h")}) },
		"a pause": func(p *pool) {
			for _, tenant := range troubled {
				p.pause(tenant, true)
			}
		},
		// At a concurrency of 16, these two ask for three times the slots there are.
		"a slow endpoint":    answering(900*time.Millisecond, nil),
		"a hanging endpoint": answering(time.Hour, nil),
		"a failing endpoint": answering(time.Millisecond, errFailed),
		"a busy endpoint":    answering(time.Millisecond, errBusy),
	} {
		t.Run(name, func(t *testing.T) {
			story(t, spell(steady), func(p *pool) {
				trouble(p)
				p.work(1)
				p.dump(40, troubled...)
				p.send("steady", 2000)
				time.Sleep(time.Second)
				end := p.trickle(110*time.Millisecond, quiet...)
				scope := observe(35*time.Second, "steady") // past the first time-outs
				end()
				p.wantUsed(steady, scope)
				scope.Tenants = quiet
				wantAtMost(p, "the longest wait of a quiet tenant", p.longestWait(scope), noWait)
			})
		})
	}
}

func TestPromiseMemoryDoesNotFollowTheBacklog(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.work(1)
		inMemory := func(backlog int) int64 {
			for range backlog {
				p.publish(sent{tenant: "acme"}, 1000)
			}
			time.Sleep(10 * time.Second)
			return p.view().Workers[0].Status.BufferUsed
		}
		// A message takes under 2,000 bytes, and a lane reads a few seconds ahead.
		wantAtMost(p, "bytes in memory, with 500 waiting", inMemory(500), 50*2000)
		wantAtMost(p, "bytes in memory, with 10,000 waiting", inMemory(10_000), 50*2000)
		wantAtLeast(p, "the backlog", p.tenant("acme").Status.Backlog, 10_000)
	})
}
