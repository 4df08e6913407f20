package endpoints

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

// There are many more tenants than slots. If each had to find out for itself, each would send a request.
func TestALimitOnTheAccountStopsEveryTenant(t *testing.T) {
	t.Parallel()
	tenants, each, slots := rig.Tenants("tenant", 200), rig.Size(3, 50), rig.Size(4, 16)
	v := &provider{allowance: len(tenants) * each / 4, pause: rig.Size(3*time.Second, 30*time.Second), latency: 20 * time.Millisecond}
	p := v.pool(t, "WEIR_BUSY_SCOPE=pool", fmt.Sprint("WEIR_SLOTS=", slots))
	p.Start(workers)
	publish(p, tenants, each, hello)
	awaitTotals(t, p, len(tenants)*each, 0)
	p.Stop()

	v.wantCompletedOnce(t, len(tenants)*each)
	refused := v.answered(http.StatusTooManyRequests)
	rig.Must(t, rig.Want(len(refused) > 0, "the account's limit was never reached"))
	resumed := v.answered(http.StatusOK)[v.allowance].at
	t.Logf("%d requests reached the provider in its pause of %v, the last after %v; the next came %v after its end", len(refused), v.pause,
		refused[len(refused)-1].at.Sub(refused[0].at).Round(time.Millisecond), resumed.Sub(refused[0].at.Add(v.pause)).Round(time.Millisecond))
	// The wait is stated, so there is nothing to probe for.
	rig.Check(t, rig.Want(len(refused) <= workers*slots, "only %d can have been in flight", workers*slots),
		rig.Want(len(p.DeadLetters()) == 0, "there are dead letters"))
}
