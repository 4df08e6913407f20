package simulation

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

// replayInto makes 100 dead letters, and replays them under a rule that drops what overflows.
func replayInto(p *pool, rule policy.Settings) {
	p.setAnswer(failing(errRejected, func(*sinks.Message) bool { return true }))
	p.work(1)
	p.send("acme", 100)
	time.Sleep(time.Minute)
	want(p, "dead letters", len(p.deadLetters()), 100)
	p.setAnswer(accept)
	rule.Overflow = new(policy.OverflowDrop)
	p.setRule(policy.Tenant, "acme", rule)
	time.Sleep(time.Second)
	_, err := p.store.ReplayDeadLetters(p.t.Context(), store.DeadFilter{})
	p.must(err)
	time.Sleep(time.Second)
}

func TestAReplayNeitherOverflowsNorCrowdsOutNewMessages(t *testing.T) {
	t.Parallel()
	story(t, "5/s", func(p *pool) {
		replayInto(p, policy.Settings{MaxBacklog: new(int64(10))})
		p.send("acme", 30)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 110, 120)
		for i, r := range p.delivered("acme") {
			want(p, "the message delivered", r.id, i)
		}
		want(p, "dropped", p.totals().Dropped, int64(130-len(p.delivered("acme"))))
	})
}

func TestAReplayThatGrowsTooOldIsADeadLetterAgain(t *testing.T) {
	t.Parallel()
	story(t, "5/s", func(p *pool) {
		replayInto(p, policy.Settings{MaxAgeSeconds: new(int64(10))})
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 45, 60)
		want(p, "dead letters", len(p.deadLetters()), 100-len(p.delivered("acme")))
	})
}
