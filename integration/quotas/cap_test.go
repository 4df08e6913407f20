package quotas

import (
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestASharedCapHoldsAcrossACrash(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, rig.OneAtATime, "WEIR_LEASE_TTL=4s")
	p.Run("limit", "set", "--shared", "200/s burst=100")
	workers := p.Start(3)
	tenants := apart(p, "busy")
	dumpEach := func() {
		for _, tenant := range tenants {
			p.Dump(tenant, 150)
		}
	}
	dumpEach()
	for _, tenant := range tenants {
		p.AwaitAccepted(tenant, 50)
	}
	workers[2].Kill()
	crash := rig.Crash{Tenants: tenants[2:], To: time.Now()}
	dumpEach()
	p.AwaitDelivered()
	p.Stop()
	h := p.History()
	// The killed worker's last request may still be on its way when the next owner starts.
	inFlight := int64(len(tenants) + 1)
	rig.Check(t, rig.CheckLimit(h, checker.Limit{Count: 200, Period: time.Second, Burst: 100}, inFlight, checker.Scope{Together: true}),
		h.CheckLoss(), h.CheckOrder(checker.Strict, 0))
	rig.Check(t, rig.CheckRepeats(h, crash)...)
}

func TestWorkersSpendAllOfACapAndNoMore(t *testing.T) {
	t.Parallel()
	const quota = 300
	p := rig.New(t, rig.NATS)
	p.Run("limit", "set", "--shared", strconv.Itoa(quota)+"/day log")
	p.Start(3)
	tenants := apart(p, "busy")
	for _, tenant := range tenants {
		p.Dump(tenant, quota+1)
	}
	rig.Await(t, "the cap to be spent", func() error {
		sent := len(p.Receiver.Requests())
		return rig.Want(sent >= quota, "%d were sent", sent)
	})
	for _, tenant := range tenants {
		p.AwaitTenant(tenant, "wait on the cap", func(s admin.Tenant) bool { return s.WaitingOn == store.WaitingOnCap })
	}
	p.Stop()
	h := p.History()
	rig.Check(t, rig.Want(len(h.Requests) == quota, "%d were sent under a cap of %d", len(h.Requests), quota), h.CheckDuplicates(0))
}

func TestEachKindOfWindowHoldsAsACap(t *testing.T) {
	t.Parallel()
	for text, algorithm := range map[string]checker.Algorithm{
		"fixed": checker.FixedWindow, "log": checker.SlidingLog, "sliding": checker.SlidingWindow,
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			p := rig.New(t, rig.NATS, rig.OneAtATime)
			p.Run("limit", "set", "--shared", "50/s "+text)
			p.Start(2)
			tenants := apart(p, "busy")
			for _, tenant := range tenants {
				p.Dump(tenant, 80)
			}
			p.AwaitDelivered()
			p.Stop()
			h, limit := p.History(), checker.Limit{Algorithm: algorithm, Count: 50, Period: time.Second}
			rig.Check(t, append(rig.CheckClean(h), rig.CheckLimit(h, limit, int64(len(tenants)), checker.Scope{Together: true}))...)
		})
	}
}

func TestACapThatCouldNotBeUsedIsRefused(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS)
	wantRefused(t, p, "leave out leaky", "limit", "set", "--shared", "300/s leaky")
	wantRefused(t, p, "burst=150 or more", "limit", "set", "--shared", "300/s burst=10", "--for", "1h")
	wantRefused(t, p, "line 2: the cap 30/100ms log", "limit", "apply", tempFile(t, "cap.csv", "kind,limit\ncap,30/100ms log\n"))
}
