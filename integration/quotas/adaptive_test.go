package quotas

import (
	"net/http"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestAnAdaptiveTenantFindsASecretLimit(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS)
	p.Run("limit", "set", "acme", "200/s", "--adaptive")
	secret := rate.NewLimiter(50, rig.Size(50, 10))
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		if secret.AllowN(r.At, 1) {
			return rig.Answer{}
		}
		return rig.Answer{Status: http.StatusTooManyRequests}
	})
	p.Start(1)
	started := time.Now()
	p.Dump("acme", 5000)
	p.AwaitAccepted("acme", rig.Size(400, 600))
	settling := time.Since(started)
	leastRate, mostRefused := rig.Size(20.0, 40), rig.Size(0.1, 0.05)
	span := observeUntil(rig.Size(4*time.Second, 40*time.Second), func(span checker.Scope) bool {
		perSecond, refused := answers(p.Receiver.Requests(), span)
		return perSecond >= leastRate && refused < mostRefused
	})
	shown := p.Tenant("acme")
	p.Stop()

	h := p.History()
	perSecond, refused := answers(h.Requests, span)
	t.Logf("from %v on: %.1f/s, with %.2f%% of requests refused", span.From.Sub(started).Round(time.Second), perSecond, 100*refused)
	t.Logf("requests by second: %v", timeline(h.Requests, time.Second))
	rig.Check(t, rig.Want(perSecond >= leastRate, "it settled too low"), rig.Want(refused < mostRefused, "too many requests were refused"),
		rig.Want(!rig.Full() || settling < 40*time.Second, "it took %v to settle", settling),
		rig.Want(shown.Throttle > 0 && shown.Throttle < 0.75, "it is shown as using %.2f of its limit", shown.Throttle),
		h.CheckLimit(checker.Limit{Count: 200, Period: time.Second, Burst: 200}, checker.Scope{Jitter: rig.Jitter()}),
		h.CheckDuplicates(0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
}

// answers returns the rate of accepted requests in the span, and the share of its requests that were refused.
func answers(requests []checker.Request, span checker.Scope) (perSecond, refused float64) {
	var all, accepted float64
	for _, r := range requests {
		if !r.At.Before(span.From) && r.At.Before(span.To) {
			all++
			if r.Accepted {
				accepted++
			}
		}
	}
	return accepted / span.To.Sub(span.From).Seconds(), 1 - accepted/all
}
