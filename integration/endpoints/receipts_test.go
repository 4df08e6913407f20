package endpoints

import (
	"encoding/json"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

// receipt is read by the names in docs/receipts.md.
type receipt struct {
	ReceiptID                        string `json:"receipt_id"`
	Key                              string `json:"idempotency_key"`
	Tenant, ID, Outcome, Error, Body string
	Attempt, Status, Cost            int
	BodyCut                          bool `json:"body_cut"`
}

// receiptStream is where a pool keeps its receipts.
type receiptStream struct {
	t      *testing.T
	broker *rig.NATSBroker
	read   []receipt
}

const receiptsName = "RECEIPTS"

func keepReceipts(t *testing.T, p *rig.Pool) *receiptStream {
	t.Helper()
	s := &receiptStream{t: t, broker: p.Broker.(*rig.NATSBroker)}
	s.take("receipts.*")
	p.Env = append(p.Env, "WEIR_RECEIPTS=nats:receipts.{tenant}", "WEIR_RECEIPT_BODY=16KiB")
	return s
}

// take sets the stream's subject. With another than the pool's, the stream keeps what it has and answers no publish.
func (s *receiptStream) take(subject string) {
	s.t.Helper()
	_, err := s.broker.JS.CreateOrUpdateStream(s.t.Context(), jetstream.StreamConfig{Name: receiptsName, Subjects: []string{subject}})
	rig.Must(s.t, err)
}

// all returns the receipts so far, in the stream's order.
func (s *receiptStream) all() []receipt {
	s.t.Helper()
	stream := s.broker.Stream(receiptsName)
	for uint64(len(s.read)) < stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(s.t.Context(), uint64(len(s.read)+1))
		rig.Must(s.t, err)
		var r receipt
		rig.Must(s.t, json.Unmarshal(m.Data, &r))
		s.read = append(s.read, r)
	}
	return s.read
}

// await waits for a receipt of the tenant with that outcome, and returns the first.
func (s *receiptStream) await(tenant, outcome string) receipt {
	s.t.Helper()
	found := -1
	rig.Await(s.t, "a receipt that says "+outcome, func() error {
		found = slices.IndexFunc(s.all(), func(r receipt) bool { return r.Tenant == tenant && r.Outcome == outcome })
		return rig.Want(found >= 0, "there are only %+v", s.read)
	})
	return s.read[found]
}

// wantCompletions expects each of n messages to have a completion of its own on the stream, whole and with its cost.
// It returns the calls whose completion is not there.
func (s *receiptStream) wantCompletions(v *provider, n int) (missing []call) {
	s.t.Helper()
	unseen, seen, ids := map[string]call{}, map[checker.Ref]bool{}, map[string]bool{}
	for _, c := range v.answered(http.StatusOK) {
		unseen[c.body] = c
	}
	for _, r := range s.all() {
		rig.Must(s.t, rig.Want(!ids[r.ReceiptID], "receipt %q is stored twice", r.ReceiptID))
		if ids[r.ReceiptID] = true; r.Outcome != "delivered" {
			continue
		}
		c, ok := unseen[r.Body]
		rig.Must(s.t, rig.Want(ok && r.Tenant == c.Tenant && r.Key == keyOf(c.Ref) && r.Cost == c.tokens && r.Status == http.StatusOK && !r.BodyCut,
			"the receipt %+v is not that of the call %+v", r, c))
		seen[c.Ref] = true
		delete(unseen, r.Body)
	}
	rig.Check(s.t, rig.Want(len(seen) == n, "%d of %d messages have their completion on the stream", len(seen), n))
	for _, c := range unseen {
		missing = append(missing, c)
	}
	return missing
}

func keyOf(m checker.Ref) string { return m.Tenant + "/" + m.ID }

func keyedHello(m *rig.Message) {
	hello(m)
	m.Header = map[string]string{"Idempotency-Key": keyOf(checker.Ref{Tenant: m.Tenant, ID: m.ID})}
}

// awaitCalls waits until the provider has completed that many.
func awaitCalls(t *testing.T, v *provider, n int) {
	t.Helper()
	rig.Await(t, "completions", func() error {
		got := len(v.answered(http.StatusOK))
		return rig.Want(got >= n, "there are %d of %d", got, n)
	})
}

// cutOff starts an outage of the stream under traffic, and returns when every worker has said so.
func cutOff(t *testing.T, p *rig.Pool, v *provider, stream *receiptStream, tenants []string, each int) {
	t.Helper()
	before := len(v.answered(http.StatusOK))
	publish(p, tenants, each, keyedHello)
	awaitCalls(t, v, before+len(tenants))
	stream.take("elsewhere")
	publish(p, tenants, each, keyedHello)
	for _, w := range p.Workers() {
		w.AwaitNotReady("no stream takes this subject")
		w.AwaitNotReady("receipts")
	}
}

func TestAnOutageOfTheReceiptsStopsTheCallsAndRepeatsNone(t *testing.T) {
	t.Parallel()
	v := &provider{overloaded: 0.01, latency: 20 * time.Millisecond}
	p := v.pool(t)
	stream, tenants, each := keepReceipts(t, p), rig.Tenants("tenant", rig.Size(40, 200)), rig.Size(5, 50)
	p.Start(workers)
	cutOff(t, p, v, stream, tenants, each)

	late := rig.Tenants("late", len(tenants))
	publish(p, late, 1, keyedHello)
	time.Sleep(rig.Size(2*time.Second, 45*time.Second)) // at full size, past the lease and the sink's time-out
	done, stored, completed := int(p.Overview().Totals.Delivered), 0, v.completions()
	for _, r := range stream.all() {
		if r.Outcome == "delivered" {
			stored++
		}
	}
	t.Logf("during the outage %d calls were completed, %d had a receipt, and %d were done", len(completed), stored, done)
	rig.Check(t, rig.Want(done <= stored && stored < len(completed), "a message is done without its receipt, or none waits for it"))
	for m := range completed {
		rig.Must(t, rig.Want(!slices.Contains(late, m.Tenant), "%v was sent by a worker that cannot store receipts", m))
	}

	stream.take("receipts.*")
	total := len(tenants)*2*each + len(late)
	awaitTotals(t, p, total, 0)
	for _, w := range p.Workers() {
		w.AwaitReady()
	}
	p.Stop()
	v.wantCompletedOnce(t, total)
	missing := stream.wantCompletions(v, total)
	rig.Check(t, rig.Want(len(missing) == 0, "%d completions are not on the stream", len(missing)))
	t.Logf("%d messages left %d receipts, with %d for 529", total, len(stream.all()), len(v.answered(statusOverloaded)))
}

func TestACrashRepeatsACallRatherThanLoseItsAnswer(t *testing.T) {
	t.Parallel()
	v := &provider{overloaded: 0.01, latency: 20 * time.Millisecond}
	p := v.pool(t, "WEIR_LEASE_TTL=5s")
	stream, tenants, each := keepReceipts(t, p), rig.Tenants("tenant", rig.Size(40, 200)), rig.Size(5, 50)
	p.Start(workers)

	// The first worker dies in full flight.
	first, orphans := p.Owner(tenants[0], tenants)
	publish(p, tenants, each, keyedHello)
	awaitCalls(t, v, len(tenants))
	first.Kill()
	p.Start(1)
	awaitTotals(t, p, len(tenants)*each, 0)

	// The second dies with answers that only it has.
	second, more := p.Owner(tenants[1], tenants)
	cutOff(t, p, v, stream, tenants, each)
	second.Kill()
	stream.take("receipts.*")
	total := len(tenants) * 3 * each
	awaitTotals(t, p, total, 0)
	p.Stop()

	missing, repeats := stream.wantCompletions(v, total), 0
	for m, calls := range v.completions() {
		repeats += len(calls) - 1
		rig.Check(t, rig.Want(len(calls) == 1 || slices.Contains(orphans, m.Tenant) || slices.Contains(more, m.Tenant),
			"%v was completed %d times, and its worker never crashed", m, len(calls)))
	}
	t.Logf("%d messages have their completion; two crashes repeated %d calls, of which %d had lost their answer", total, repeats, len(missing))
	rig.Check(t, rig.Want(len(missing) > 0, "the crashes took no answer with them, so they show nothing"))
}
