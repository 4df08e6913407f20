package quotas

import (
	"net/http"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

func TestOnlyAnAdaptiveTenantIsSlowedByRefusals(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, rig.OneAtATime, "WEIR_DEFAULT_LIMIT=100000/s", "WEIR_MAX_ATTEMPTS=1")
	p.Run("limit", "set", "adaptive", "--adaptive")
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		if r.ID == "5" {
			return rig.Answer{Status: http.StatusTooManyRequests}
		}
		return rig.Answer{}
	})
	p.Start(1)
	p.Dump("adaptive", 10)
	p.Dump("plain", 10)
	p.AwaitTenant("adaptive", "be refused and slowed", func(s admin.Tenant) bool { return s.Retried > 0 && s.Throttle < 0.01 })
	plain := p.AwaitTenant("plain", "be refused", func(s admin.Tenant) bool { return s.Retried > 0 })
	rig.Check(t, rig.Want(plain.Throttle == 1, "the other tenant uses %g of its limit", plain.Throttle))
	p.Receiver.Script(nil)
	p.AwaitDelivered()
	p.Stop()
	rig.Check(t, rig.CheckClean(p.History())...)
}
