package chaos

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func unavailable(rig.Request) rig.Answer { return rig.Answer{Status: http.StatusServiceUnavailable} }

func (s *storm) sinkFaults() []fault { return []fault{{"sink down", s.sinkDown}} }

func (s *storm) sinkDown() {
	began := time.Now()
	s.Receiver.Script(unavailable)
	rig.Await(s.t, "a tenant to probe the sink", func() error {
		refused := slices.DeleteFunc(s.Receiver.Requests("leaky"), func(r checker.Request) bool { return r.Accepted || r.At.Before(began) })
		return rig.Want(len(refused) >= 5, "it has tried %d times", len(refused))
	})
	s.linger()
	s.Receiver.Script(nil)
	wantOnlyProbes(s.t, s.Receiver.Requests(), began, time.Now(), 1)
}

// wantOnlyProbes expects each tenant to have backed off: after the requests it had in flight, the waits between its
// probes double from 0.1 s to 5 s, give or take a quarter.
func wantOnlyProbes(t *testing.T, requests []checker.Request, from, to time.Time, concurrency int) {
	t.Helper()
	most := concurrency
	for wait, left := 100*time.Millisecond, to.Sub(from); left > 0; wait = min(2*wait, 5*time.Second) {
		most, left = most+1, left-wait*3/4
	}
	refused := map[string]int{}
	for _, r := range requests {
		if !r.Accepted && within(r.At, from, to) {
			refused[r.Tenant]++
		}
	}
	rig.Check(t, rig.Want(len(refused) > 0, "no request met the sink while it was down"))
	for tenant, n := range refused {
		rig.Check(t, rig.Want(n <= most, "tenant %q sent %d requests in %v to a sink that was down, of at most %d", tenant, n, to.Sub(from), most))
	}
}

func TestASinkThatComesBackMeetsNoStampede(t *testing.T) {
	inTurn(t)
	const concurrency, answerIn = 16, 200 * time.Millisecond
	// With one attempt, an outage that used any would leave dead letters.
	p := rig.New(t, rig.NATS, "WEIR_MAX_ATTEMPTS=1", "WEIR_DEFAULT_CONCURRENCY=16")
	w, tenants := p.Start(1)[0], rig.Tenants("tenant", 4)
	down := time.Now()
	p.Receiver.Script(unavailable)
	for _, tenant := range tenants {
		p.Dump(tenant, 100)
	}
	w.AwaitNotReady("sink: nothing delivered")
	p.Receiver.Script(func(rig.Request) rig.Answer { return rig.Answer{Delay: answerIn} })
	wantOnlyProbes(t, p.Receiver.Requests(), down, time.Now(), concurrency)
	p.AwaitDelivered()
	w.AwaitReady()
	p.Stop()

	h := p.History()
	rig.Check(t, h.CheckLoss(), h.CheckDuplicates(0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
	for _, tenant := range tenants {
		var accepted []time.Time
		for _, r := range p.Receiver.Requests(tenant) {
			if r.Accepted {
				accepted = append(accepted, r.At)
			}
		}
		// One probe, then one more request for each delivery: request 2ⁿ follows n answers.
		for n := 1; 1<<n <= concurrency; n++ {
			after := accepted[1<<n-1].Sub(accepted[0])
			rig.Check(t, rig.Want(after >= time.Duration(n)*answerIn, "tenant %q sent request %d only %v after its probe", tenant, 1<<n, after))
		}
	}
}
