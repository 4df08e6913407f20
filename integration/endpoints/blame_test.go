package endpoints

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestOnlyTheMessagesThatAreAlwaysRefusedBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	for _, scope := range []string{"tenant", "pool"} {
		t.Run(scope, func(t *testing.T) {
			t.Parallel()
			const each = 100
			statuses := []int{http.StatusBadGateway, http.StatusTooManyRequests, http.StatusInternalServerError}
			v, tenants := new(provider), rig.Tenants("tenant", rig.Size(6, 200))
			p := v.pool(t, "WEIR_BUSY_SCOPE="+scope, "WEIR_MAX_ATTEMPTS="+rig.Size("3", "10"))
			p.Start(workers)

			// A tenant's last message is never the bad one: with no other to try, Weir takes its endpoint to be busy.
			dice, bad := rand.New(rand.NewPCG(3, 4)), map[checker.Ref]int{}
			for i, tenant := range tenants {
				bad[checker.Ref{Tenant: tenant, ID: strconv.Itoa(1 + dice.IntN(each-1))}] = statuses[i%len(statuses)]
			}
			publish(p, tenants, each, func(m *rig.Message) {
				if status := bad[checker.Ref{Tenant: m.Tenant, ID: m.ID}]; status != 0 {
					ask(m, maxTokens, fmt.Sprint("fail with ", status))
				} else {
					hello(m)
				}
			})
			good := len(tenants)*each - len(bad)
			awaitTotals(t, p, good, len(bad))
			p.Stop()

			v.wantCompletedOnce(t, good)
			alive := maps.Clone(bad)
			for _, m := range p.History().Dead {
				rig.Check(t, rig.Want(alive[m] != 0, "%v is a dead letter", m))
				delete(alive, m)
			}
			rig.Check(t, rig.Want(len(alive) == 0, "these are no dead letters: %v", alive))
			completed := v.answered(http.StatusOK)
			t.Logf("%d messages arrived within %v, and %d are dead letters", good, completed[len(completed)-1].at.Sub(completed[0].at), len(bad))
			for _, status := range statuses {
				t.Logf("%d was answered %d times", status, len(v.answered(status)))
			}
		})
	}
}
