package endpoints

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// awaitFailing waits until those tenants and no others are listed as failing, and returns them.
func awaitFailing(t testing.TB, p *rig.Pool, want ...string) (listed []admin.Tenant) {
	t.Helper()
	rig.Await(t, "the list of failing tenants", func() error {
		listed = p.List(admin.TenantQuery{Failing: true})
		var names []string
		for _, tenant := range listed {
			names = append(names, tenant.Tenant)
		}
		slices.Sort(names)
		return rig.Want(slices.Equal(names, slices.Sorted(slices.Values(want))), "it has %d in place of %d: %.20q", len(names), len(want), names)
	})
	return listed
}

func TestSkipFreesATenantThatOneMessageBlocks(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, rig.OneAtATime)
	stream := keepReceipts(t, p)
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		if r.Tenant == "acme" && r.ID == "3" {
			return rig.Answer{Status: http.StatusBadGateway}
		}
		return rig.Answer{}
	})
	p.Start(workers)
	p.Dump("acme", 20)
	p.Dump("globex", 20)
	p.AwaitDelivered("globex")
	blocked, refusal := awaitFailing(t, p, "acme")[0], stream.await("acme", "busy")
	rig.Check(t, rig.Want(blocked.LastStatus == http.StatusBadGateway && !blocked.FailingSince.IsZero(), "the tenant is %+v", blocked),
		rig.Want(p.Receiver.Accepted("acme") == 2, "a message has passed the one that is refused"),
		rig.Want(strings.Contains(p.Run("tenant", "show", "acme"), refusal.ID), "`tenant show` does not name message %s", refusal.ID),
		rig.Want(len(rig.JSON[[]admin.Tenant](p, "tenant", "list", "--failing")) == 1, "`tenant list --failing` does not name one tenant"),
		rig.Want(len(rig.JSON[[]admin.Tenant](p, "tenant", "list", "--failing=1h")) == 0, "a tenant has failed for an hour"))

	p.Run("tenant", "skip", "acme")
	p.AwaitAccepted("acme", 19)
	awaitFailing(t, p)
	dead := stream.await("acme", "dead")
	p.Stop()
	h := p.History()
	rig.Check(t, h.CheckLoss(), h.CheckDuplicates(0), h.CheckOrder(checker.Strict, 0),
		rig.Want(slices.Equal(h.Dead, []checker.Ref{{Tenant: "acme", ID: "3"}}), "the dead letters are %v", h.Dead),
		rig.Want(dead.ID == refusal.ID, "the receipt %+v is not that of message %s", dead, refusal.ID))
}

func TestAnEndpointThatKeepsFailingIsPausedAndLosesNothing(t *testing.T) {
	t.Parallel()
	const patience = 2 * time.Second
	p := rig.New(t, rig.NATS, rig.OneAtATime)
	stream := keepReceipts(t, p)
	p.Run("limit", "set", "--default", "--pause-after", patience.String())
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		if r.Tenant == "acme" {
			return rig.Answer{Status: http.StatusServiceUnavailable}
		}
		return rig.Answer{}
	})
	p.Start(workers)
	began := time.Now()
	p.Dump("acme", 10)
	p.AwaitTenant("acme", "be paused", func(s admin.Tenant) bool { return s.Paused })
	rig.Check(t, rig.Want(time.Since(began) >= patience, "it was paused after %v", time.Since(began)))
	stream.await("acme", "paused")
	awaitFailing(t, p, "acme")

	// The pause outlasts its workers, and ends only by the command.
	p.Stop()
	p.Receiver.Script(nil)
	p.Start(workers)
	p.Dump("globex", 10)
	p.AwaitDelivered("globex")
	rig.Check(t, rig.Want(p.Receiver.Accepted("acme") == 0 && p.Tenant("acme").Paused, "the pause has ended by itself"))
	p.Run("tenant", "resume", "acme")
	p.AwaitDelivered()
	awaitFailing(t, p)
	p.Stop()
	rig.Check(t, rig.CheckClean(p.History())...)
}
