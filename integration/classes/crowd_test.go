package classes

import (
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestPastAThousandClassesTheRestShareALane(t *testing.T) {
	shareTheMachine(t)
	p := newPool(t, rig.NATS, rig.OneAtATime)
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		if r.Header.Get("Weir-Class") == "id-1040" && r.Earlier == 0 {
			return rig.Answer{Status: http.StatusUnprocessableEntity}
		}
		return rig.Answer{}
	})
	p.Run("limit", "set", "--default", "--class", codes, "--priority", "9")
	p.Run("tenant", "pause", customer)
	w := p.Start(1)[0]
	dump(p, customer, 1, append(rig.Tenants("id", 1050), codes, strings.Repeat("x", 257))...)
	shown := p.AwaitTenant(customer, "have all its messages", func(s admin.Tenant) bool {
		return s.Received == 1052 && len(s.Classes) >= 1002 && classOf(s, "*").Received == 50
	})
	rig.Check(t, rig.Want(shown.Crowded && len(shown.Classes) == 1002 && classOf(shown, codes).Received == 1, "%d lanes, crowded: %v", len(shown.Classes), shown.Crowded))
	w.AwaitLog("too many active classes")
	rig.Check(t, rig.Want(strings.Contains(p.Try(nil, "tenant", "show", customer).Stderr, "too many active classes"), "tenant show does not warn"))
	rig.Await(t, "the metrics", func() error {
		_, text := w.Get("/metrics")
		return rig.Want(strings.Contains(text, `weir_tenant_classes_crowded{pool="default",tenant="acme"} 1`) && strings.Count(text, "\nweir_class_") <= 30, "they are %s", text)
	})
	first := rig.JSON[[]admin.Message](p, "tenant", "peek", customer, "-n", "1")
	shared := rig.JSON[[]admin.Message](p, "tenant", "peek", customer, "--class", "*", "-n", "1")
	rig.Check(t, rig.Want(len(first) == 1 && first[0].Class == codes && len(shared) == 1 && shared[0].Class == "id-1000", "peeked %+v and %+v", first, shared))

	p.Run("tenant", "resume", customer)
	letters := p.AwaitDead(2)
	replayed := rig.JSON[admin.Count](p, "dlq", "replay", "--class", "id-1040").Count
	p.AwaitAccepted(customer, 1051)
	p.Stop()
	left := p.DeadLetters()
	rig.Check(t, rig.Want(replayed == 1 && len(left) == 1 && strings.Contains(left[0].Reason, "class name has 257 bytes"), "of %+v, %+v are left", letters, left))
	h := p.History()
	rig.Check(t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), rig.Want(len(h.Duplicates()) == 0, "repeated: %v", h.Duplicates()))
}
