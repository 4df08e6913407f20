package chaos

import (
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
)

// spender is a tenant under a slow limit, which meets that many crashes while it has units left.
type spender struct {
	name    string
	limit   checker.Limit
	crashes int
}

// Each round adds an hourly and a daily tenant, so that one pair meets a single crash and another meets them all.
// Should the test cross midnight, a daily tenant gets a second window, which the checker judges by itself.
func TestQuotasSurviveKillsOfTheWholePool(t *testing.T) {
	onEach(t, rig.BrokersOr(rig.NATS), func(t *testing.T, kind rig.Kind) {
		p := rig.New(t, kind, shortLeaseEnv, rig.OneAtATime, "WEIR_SHARDS=4")
		p.Run("limit", "set", "hourly-*", "20/h sliding-log")
		p.Run("limit", "set", "daily-*", "1000/day fixed")
		var spenders []spender
		for left := rig.Size(3, 5); left > 0; left-- {
			spenders = append(spenders,
				spender{"hourly-" + strconv.Itoa(left), checker.Limit{Algorithm: checker.SlidingLog, Count: 20, Period: time.Hour}, left},
				spender{"daily-" + strconv.Itoa(left), checker.Limit{Algorithm: checker.FixedWindow, Count: 1000, Period: 24 * time.Hour}, left})
			p.Start(2)
			killWhileSpending(p, spenders)
		}
		p.Start(2)
		for _, s := range spenders {
			p.Dump(s.name, int(s.limit.Count)+10-p.Published(s.name))
		}
		awaitSpent(t, p, spenders)
		for _, s := range spenders {
			t.Logf("%s spent %d of %d across %d crashes", s.name, len(p.Receiver.Requests(s.name)), s.limit.Count, s.crashes)
		}

		// A quota that is used up stays so. The witnesses show that every shard has had time to send.
		killAll(p)
		p.Start(2)
		p.Flow(rig.Traffic{Tenants: rig.Tenants("witness", 8), Rate: 5, Count: 10})()
		p.AwaitDelivered(rig.Tenants("witness", 8)...)
		p.Stop()
		h := p.History()
		for _, s := range spenders {
			rig.Check(t, h.CheckLimit(s.limit, checker.Scope{Tenants: []string{s.name}, Jitter: rig.ClockError}))
		}
		rig.Check(t, h.CheckOrder(checker.Strict, 0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
	})
}

// killWhileSpending gives each tenant a tenth of its quota, and kills the pool in the middle of the last one's.
func killWhileSpending(p *rig.Pool, spenders []spender) {
	p.Receiver.Script(func(rig.Request) rig.Answer { return rig.Answer{Delay: 10 * time.Millisecond} })
	defer p.Receiver.Script(nil)
	for _, s := range spenders {
		p.Dump(s.name, int(s.limit.Count)/10)
	}
	for _, s := range spenders {
		p.AwaitAccepted(s.name, p.Published(s.name)-int(s.limit.Count)/20)
	}
	killAll(p)
}

// awaitSpent waits until each tenant has spent all but what its crashes may forfeit, and waits on its limit.
func awaitSpent(t *testing.T, p *rig.Pool, spenders []spender) {
	for _, s := range spenders {
		least := int(s.limit.Count) - s.crashes*max(int(s.limit.Count)/20, 2)
		for _, goal := range []int{least / 2, least} {
			rig.Await(t, s.name+" to spend its quota", func() error {
				spent := len(p.Receiver.Requests(s.name))
				return rig.Want(spent >= goal, "it spent %d of at least %d", spent, least)
			})
		}
		p.AwaitTenant(s.name, "wait on its limit", func(got admin.Tenant) bool {
			return got.WaitingOn == store.WaitingOnLimit || got.Backlog+got.Held == 0
		})
	}
}
