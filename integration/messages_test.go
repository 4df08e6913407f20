package integration

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"sort"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestTheLargestMessageIsDeferredAndDelivered(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		p := newPool(t, kind)
		m := p.Next("acme")
		m.Body = make([]byte, 1<<20+100)
		rand.Read(m.Body) // so that it does not compress
		m.Body = m.Body[:largestBody(t, rig.NewBroker(t, kind), m)-1]
		p.Run("tenant", "pause", "acme")
		w := p.Start(1)[0]
		p.Dump("acme", 1) // franz-go allows less until it knows the version of the partition's broker
		p.Publish(m)
		awaitBacklog(p, "acme", 2)
		seen := capture(p)
		w.Stop() // so that the body cannot come from memory
		p.Run("tenant", "resume", "acme")
		p.Start(1)
		wantClean(t, p)
		intact := slices.ContainsFunc(seen(), func(r rig.Request) bool { return bytes.Equal(r.Body, m.Body) })
		rig.Check(t, rig.Want(intact, "the body of %d bytes arrived changed", len(m.Body)))
	})
}

// largestBody finds how much of the message's body the broker takes, which must be a little under all of it.
func largestBody(t *testing.T, broker rig.Broker, m rig.Message) int {
	const window = 512
	least, body := len(m.Body)-window, m.Body
	refused := sort.Search(window, func(extra int) bool {
		m.Body = body[:least+extra]
		_, err := broker.Append(t.Context(), []rig.Message{m})
		return err != nil
	})
	rig.Must(t, rig.Want(refused > 0 && refused < window, "the broker's maximum is not near %d bytes", len(body)))
	return least + refused - 1
}

func TestAnyTextNamesATenant(t *testing.T) {
	each(t, rig.Kinds, func(t *testing.T, kind rig.Kind) {
		good, bad := []string{">", "*", "a.b", "a b", "Жуковский", "plain"}, []string{"a\x00b", strings.Repeat("x", 5000)}
		p := newPool(t, kind, "WEIR_DELAY_RECORDS=single")
		p.Run("tenant", "pause", "--all")
		p.Start(1)
		for _, tenant := range bad {
			p.Dump(tenant, 1)
		}
		for i, tenant := range good {
			p.Dump(tenant, i+1)
		}
		for i, tenant := range good {
			awaitBacklog(p, tenant, i+1)
			bodies := p.Broker.DelayLog(tenant, 100)
			rig.Check(t, rig.Want(len(bodies) == i+1, "tenant %q has %d records in the delay log, not %d", tenant, len(bodies), i+1))
			for _, body := range bodies {
				rig.Check(t, rig.Want(len(body) == rig.BodySize && json.Valid(body), "a single record is %q, not the body as published", body))
			}
		}
		p.Run("tenant", "resume", "--all")
		p.AwaitDelivered(good...)
		letters := p.AwaitDead(len(bad))
		for _, letter := range letters {
			rig.Check(t, rig.Want(letter.Tenant == "_unknown" && strings.Contains(letter.Reason, "tenant name"), "dead letter %+v", letter))
		}
		p.Stop()
		h := p.History()
		h.Dead = []checker.Ref{{Tenant: bad[0], ID: "1"}, {Tenant: bad[1], ID: "1"}} // by the names they were published under
		rig.Check(t, h.CheckLoss(), h.CheckDuplicates(0), rig.Want(len(letters) == len(bad), "dead letters: %+v", letters))
	})
}

func TestARequestCarriesTheMessageAndOnlySafeHeaders(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		p := newPool(t, kind, "WEIR_SINK_HEADERS=X-Time: 12:30:00, Accept: text/plain, application/json")
		seen := capture(p)
		p.Start(1, "WEIR_SINK="+p.Receiver.URL+"/hooks/{tenant}")
		m := p.Next("acme")
		m.Header = map[string]string{
			"X-Own": "kept", "Idempotency-Key": "order-7", "Authorization": "Bearer theirs", "Weir-Attempt": "99", "X-Control": "a\x01b",
		}
		origin := "Weir-Subject"
		if kind != rig.NATS { // whose client refuses such a name
			m.Header["X Spaced"], origin = "v", "Weir-Topic"
		}
		p.Publish(m)
		wantClean(t, p)
		got := seen()[0]
		rig.Check(t, rig.Want(got.Path == "/hooks/acme" && bytes.Equal(got.Body, m.Body) && got.Header.Get(origin) != "", "request %+v", got))
		wantHeaders(t, got.Header, map[string]string{
			"X-Own": "kept", "Idempotency-Key": "order-7", "Authorization": "", "Weir-Attempt": "1", "X-Control": "",
			"X-Time": "12:30:00", "Accept": "text/plain, application/json",
		})
	})
}

func wantHeaders(t *testing.T, got http.Header, want map[string]string) {
	t.Helper()
	for name, value := range want {
		rig.Check(t, rig.Want(strings.Join(got.Values(name), "|") == value, "header %s is %q, not %q", name, got.Values(name), value))
	}
}
