package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

const leaver = "leaver"

func (p *pool) forget() (admin.Forgotten, error) {
	return admin.New(p.store).Forget(p.t.Context(), admin.Forget{Tenant: leaver})
}

func (p *pool) wantForgotten() {
	p.t.Helper()
	_, err := p.store.Tenant(p.t.Context(), leaver)
	want(p, "whether its row is gone", errors.Is(err, store.ErrNotFound), true)
	for shard := range p.broker.Shards {
		stored, err := p.store.LoadShard(p.t.Context(), shard, time.Time{})
		p.must(err)
		for _, page := range stored.Journal {
			want(p, "whether the journal names it", bytes.Contains(page.Entries, []byte(leaver)), false)
		}
	}
	found, err := p.store.ForgetTenant(p.t.Context(), leaver)
	p.must(err)
	want(p, "whether anything else is left", found, false)
}

func TestAForgottenTenantStaysForgotten(t *testing.T) {
	t.Parallel()
	answerLeaver := func(p *pool, answer func(*sinks.Message) (time.Duration, error)) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant == leaver {
				return answer(m)
			}
			return accept(m)
		})
	}
	for name, prepare := range map[string]func(*pool){
		"under its limit":    func(*pool) {},
		"with a spent quota": func(p *pool) { p.setLimit(leaver, "10/day fixed") },
		"paused":             func(p *pool) { p.pause(leaver, true) },
		"told to wait":       func(p *pool) { answerLeaver(p, failing(status(429, time.Hour), all)) },
		"with dead letters":  func(p *pool) { answerLeaver(p, failing(errRejected, all)) },
		"with hanging calls": func(p *pool) { answerLeaver(p, hang) },
		"with its worker new": func(p *pool) {
			p.setLimit(leaver, "1/min")
			p.workers[0].crash()
			p.work(1)
			time.Sleep(15 * time.Second)
		},
	} {
		for _, c := range []struct {
			classes   []string
			manyLanes int
		}{{[]string{""}, 100}, {[]string{"a", "b"}, 100}, {[]string{""}, 0}, {[]string{"a", "b"}, 0}} {
			classes := c.classes
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				story(t, "100/s", func(p *pool) {
					p.work(1)
					prepare(p)
					others := names("t", 30)
					end := p.trickle(time.Second, others...)
					time.Sleep(time.Second)
					for i := range 50 {
						p.sendClass(leaver, classes[i%len(classes)], 1)
					}
					time.Sleep(2 * time.Second)
					requests := len(p.requestsOf(leaver))
					had, err := p.forget()
					p.must(err)
					want(p, "found", had.Found, true)
					p.wantForgotten()

					// The others' counters were in the pages that named it.
					p.workers[len(p.workers)-1].crash()
					p.work(1)
					time.Sleep(20 * time.Second)
					end()
					time.Sleep(2 * time.Minute)
					p.wantForgotten()
					if name != "with hanging calls" {
						want(p, "its requests", len(p.requestsOf(leaver)), requests)
					}
					want(p, "delay records", p.cluster.DelayRecords(), 0)
					want(p, "inbox records", p.cluster.InboxRecords(), 0)
					var received int64
					for _, other := range others {
						received += p.tenant(other).Counters.Received
					}
					want(p, "what the others have received", received, int64(len(p.published)-50))

					p.setAnswer(accept)
					delivered := len(p.delivered(leaver))
					p.send(leaver, 20)
					time.Sleep(30 * time.Second)
					p.wantDelivered(leaver, delivered+20, delivered+20)
					want(p, "received as a new tenant", p.tenant(leaver).Counters.Received, 20)
				}, oneShard, func(s *setup) { s.engine.RowRate, s.engine.ManyLanes, s.classifies = 1, c.manyLanes, len(classes) > 1 })
			})
		}
	}
}

func TestATenantThatKeepsSendingKeepsItsRules(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.pause(leaver, true)
		p.work(1)
		defer p.trickle(100*time.Millisecond, leaver)()
		time.Sleep(time.Second)
		_, err := p.forget()
		want(p, fmt.Sprint("whether it says to stop publishing: ", err), strings.Contains(fmt.Sprint(err), "stop publishing"), true)
		time.Sleep(5 * time.Second)
		want(p, "its requests", len(p.requestsOf(leaver)), 0)
		wantBetween(p, "what has waited since", p.tenant(leaver).Status.Backlog, 50, 90)
	})
}

func TestAWorkerThatSleptThroughAForgetLearnsOfIt(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, leaver, policy.Settings{Limit: limits(t, "1/day")})
		p.setLimit("kept", "1/day")
		workers := p.work(2)
		workers[0].cutOff(30 * time.Second)
		time.Sleep(20 * time.Second)
		_, err := p.forget()
		p.must(err)
		time.Sleep(20 * time.Second)
		workers[1].stop()
		p.dump(5, leaver, "kept")
		time.Sleep(10 * time.Second)
		p.wantDelivered(leaver, 5, 5)
		p.wantDelivered("kept", 1, 1)
	})
}
