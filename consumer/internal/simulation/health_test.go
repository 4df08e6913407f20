package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

func (w *worker) problems() string { return strings.Join(w.health.Problems(), "\n") }

// Each call is one that the backlog's way depends on. A call that hangs is given up after 15 s.
func TestPromiseAWorkerThatIsStuckSaysWhyAndRecovers(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Inbox.Append", "Delay.Append", "Delay.Read", "Runs", "Commit", "Rules", "UpdateCap"} {
		for fault, within := range map[error]time.Duration{errLost: 3 * time.Second, errHang: 18 * time.Second} {
			t.Run(fmt.Sprint(name, ": ", fault), func(t *testing.T) {
				story(t, "200/s", func(p *pool) {
					p.setCap("1000/s")
					w := p.work(1)[0]
					p.pause("acme", true)
					p.pause("paused", true)
					time.Sleep(time.Second)
					p.send("acme", 600)
					time.Sleep(time.Second)
					p.breakCalls(name, fault)
					p.pause("acme", false)
					end := p.trickle(100*time.Millisecond, "acme", "paused")
					time.Sleep(within)
					for range 80 {
						if w.problems() == "" {
							p.t.Fatalf("at %s the worker is ready", time.Since(p.start))
						}
						time.Sleep(250 * time.Millisecond)
					}
					end()
					p.breakCalls(name, nil)
					p.pause("paused", false)
					time.Sleep(30 * time.Second)
					want(p, "problems", w.problems(), "")
					p.wantEachOnceInOrder()
				})
			})
		}
	}
}

func TestPromiseTheSinkIsDownWhenThreeTenantsHaveFailedForTenSeconds(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setAnswer(failing(errBusy, func(m *sinks.Message) bool { return m.Tenant != "well" }))
		w := p.work(1)[0]
		p.dump(1, "a", "b")
		time.Sleep(time.Minute)
		want(p, "problems with two tenants failing", w.problems(), "")
		want(p, "a tenant's last error", p.tenant("a").LastError, errBusy.Error())
		p.dump(1, "c", "well")
		time.Sleep(9900 * time.Millisecond)
		want(p, "problems within 10 s of a delivery", w.problems(), "")
		time.Sleep(13 * time.Second) // the 10 s begin and end with a probe
		want(p, "whether the problems name the sink's answer", strings.Contains(w.problems(), errBusy.Error()), true)
		p.send("well", 1)
		time.Sleep(noWait)
		want(p, "problems after a delivery", w.problems(), "")
	})
}

func TestAProblemWithDeferringEndsWhenNothingIsLeftToDefer(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		p.breakCalls("Delay.Append", errLost)
		p.send("acme", 50)
		time.Sleep(10 * time.Second)
		p.breakCalls("Delay.Append", nil)
		p.wantDelivered("acme", 50, 50)
		time.Sleep(30 * time.Second)
		want(p, "problems", w.problems(), "")
	})
}

func TestAProblemWithReadingEndsWithAPurge(t *testing.T) {
	t.Parallel()
	story(t, "1/s", func(p *pool) {
		w := p.work(1)[0]
		p.send("acme", 50)
		time.Sleep(3 * time.Second)
		p.breakCalls("Delay.Read", errLost)
		time.Sleep(5 * time.Second)
		p.order(store.Order{Kind: store.Purge, Tenant: "acme"})
		p.breakCalls("Delay.Read", nil)
		time.Sleep(30 * time.Second)
		want(p, "problems", w.problems(), "")
	})
}

func TestAProblemWithTheCapEndsWithTheCap(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setCap("300/s")
		w := p.work(1)[0]
		p.breakCalls("UpdateCap", errLost)
		p.send("acme", 5)
		time.Sleep(2 * time.Second)
		p.edit(policy.Rule{Key: policy.Key{Kind: policy.Cap}, Deleted: true})
		time.Sleep(2 * time.Second)
		p.breakCalls("UpdateCap", nil)
		time.Sleep(30 * time.Second)
		p.wantDelivered("acme", 5, 5)
		want(p, "problems", w.problems(), "")
	})
}
