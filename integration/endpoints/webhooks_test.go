package endpoints

import (
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// crowd returns n customers in a fixed random order, of which 5% are dead, 5% hang and 1% are gone, and the names of those.
func crowd(n int) (all, bad []string) {
	bad = slices.Concat(rig.Tenants(dead, n/20), rig.Tenants(hanging, n/20), rig.Tenants(gone, n/100))
	all = slices.Concat(bad, rig.Tenants(healthy, n-len(bad)))
	rand.New(rand.NewPCG(5, 6)).Shuffle(n, func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all, bad
}

// wantReady waits for the workers to be ready, and expects that no endpoint has ever made one unready.
func wantReady(t testing.TB, p *rig.Pool) {
	t.Helper()
	for _, w := range p.Workers() {
		w.AwaitReady()
		rig.Check(t, rig.Want(!strings.Contains(w.Log(), `"not ready","part":"sink"`), "worker %d has been unready for its sink", w.PID()))
	}
}

func TestBadEndpointsAreNamedAndHarmNobodyElse(t *testing.T) {
	t.Parallel()
	const rounds = 3
	// A healthy request that timed out would be repeated, so the time-out stays far above what a busy machine adds.
	c, p := newCustomers(t, "WEIR_SINK_TIMEOUT="+rig.Size("10s", "30s"), "WEIR_DRAIN_TIMEOUT=1s",
		"WEIR_RECEIPTS=postgres:receipts", "WEIR_ID_FROM=json:event")
	all, bad := crowd(rig.Size(200, 10_000))
	c.onboard(p, all)
	p.Start(workers)
	began := time.Now()
	publish(p, all, rounds, event)
	c.await(rounds * (len(all) - len(bad)))
	wantReady(t, p)

	// From here on only bad endpoints have traffic.
	for _, tenant := range awaitFailing(t, p, bad...) {
		isGone := kindOf(tenant.Tenant) == gone
		rig.Check(t, rig.Want(tenant.Paused == isGone && (tenant.LastStatus == http.StatusGone) == isGone && tenant.Backlog+tenant.Held == rounds,
			"the list has %+v", tenant))
	}
	wantReady(t, p)
	publish(p, all, 1, event)
	c.await((rounds + 1) * (len(all) - len(bad)))
	wantReady(t, p)
	awaitFailing(t, p, bad...)
	p.Stop()

	c.wantOnce((rounds + 1) * (len(all) - len(bad)))
	totals := p.Overview().Totals
	_, refused := c.count(gone)
	rig.Check(t, rig.Want(totals.Dead+totals.Dropped == 0, "events were given up: %+v", totals),
		rig.Want(refused <= rounds*len(all)/100, "an endpoint that is gone was called again: %d requests", refused))
	t.Logf("%d of %d customers are listed as failing; the others got %d events", len(bad), len(all), totals.Delivered)

	for customer, want := range map[string]try{
		healthy + "-0": {Outcome: "delivered", Status: http.StatusOK, Body: thanks},
		gone + "-0":    {Outcome: "busy", Status: http.StatusGone, Error: "410"},
		dead + "-0":    {Outcome: "busy", Error: "refused"},
	} {
		tries := didYouSend(t, p, customer, "1")
		rig.Must(t, rig.Want(len(tries) == 1 || len(tries) > 1 && kindOf(customer) != healthy, "%s has the tries %+v", customer, tries))
		got := tries[0]
		rig.Check(t, rig.Want(got.Outcome == want.Outcome && got.Status == want.Status && got.Body == want.Body &&
			strings.Contains(got.Error, want.Error) && got.StartedAt.After(began) && got.StartedAt.Before(time.Now()), "%s has %+v", customer, got))
	}
}

// try is a row of the manual's query.
type try struct {
	StartedAt   time.Time
	Outcome     string
	Status      int
	Body, Error string
}

// didYouSend runs the query of docs/receipts.md for another customer and event.
func didYouSend(t *testing.T, p *rig.Pool, customer, event string) []try {
	t.Helper()
	page, err := os.ReadFile("../../docs/receipts.md")
	rig.Must(t, err)
	_, query, _ := strings.Cut(string(page), "```sql\n")
	query, _, _ = strings.Cut(query, "```")
	db, err := pgx.Connect(t.Context(), p.DatabaseURL)
	rig.Must(t, err)
	defer db.Close(t.Context())
	began := time.Now()
	rows, _ := db.Query(t.Context(), strings.NewReplacer("'acme'", "$1", "'evt_123'", "$2").Replace(query), customer, event)
	tries, err := pgx.CollectRows(rows, pgx.RowToStructByName[try])
	rig.Must(t, err)
	t.Logf("the query found %d tries for %s in %v", len(tries), customer, time.Since(began).Round(time.Millisecond))
	return tries
}

func TestAnEventReachesItsCustomerWheneverThatIsOnboarded(t *testing.T) {
	t.Parallel()
	c, p := newCustomers(t, rig.OneAtATime)
	early, late := rig.Tenants(healthy+"-early", rig.Size(10, 100)), rig.Tenants(healthy+"-late", rig.Size(100, 10_000))
	c.onboard(p, early)
	p.Start(workers)

	publish(p, late, 1, event)
	publish(p, early, 1, event)
	c.await(len(early))
	p.AwaitTenant(late[0], "wait for its URL", func(s admin.Tenant) bool { return s.WaitingOn == "url" })
	wantReady(t, p)
	c.wantOnce(len(early))

	end := p.Flow(rig.Traffic{Tenants: late, Rate: rig.Size(20, 0.3), Edit: event})
	c.onboard(p, late)
	publish(p, late, 1, event)
	end()
	total := len(early)
	for _, customer := range late {
		total += p.Published(customer)
	}
	c.await(total)
	p.Stop()
	c.wantOnce(total)
	t.Logf("%d events reached their %d customers", total, len(early)+len(late))
}

// BenchmarkHealthyCustomersBesideBadOnes measures from publishing to arrival, at default settings. It runs for long enough
// that the hanging requests time out twice.
func BenchmarkHealthyCustomersBesideBadOnes(b *testing.B) {
	const perSecond, batch, target = 500, 10, 250 * time.Millisecond
	c, p := newCustomers(b)
	all, bad := crowd(rig.Size(1000, 10_000))
	c.onboard(p, all)
	p.Start(workers)

	published, start := map[checker.Ref]time.Time{}, time.Now()
	for sent := 0; sent < rig.Size(10, 80)*perSecond; sent += batch {
		// Latency counts from when an event was due, so a publisher that falls behind hides nothing.
		due := start.Add(time.Duration(sent) * time.Second / perSecond)
		time.Sleep(time.Until(due))
		publish(p, all[sent%len(all):][:batch], 1, func(m *rig.Message) {
			if event(m); kindOf(m.Tenant) == healthy {
				published[checker.Ref{Tenant: m.Tenant, ID: m.ID}] = due
			}
		})
	}
	c.await(len(published))
	wantReady(b, p)
	awaitFailing(b, p, bad...)
	var memory int64
	for _, w := range p.Workers() {
		memory = max(memory, w.PeakRSS())
	}
	p.Stop()
	c.wantOnce(len(published))

	var latencies []time.Duration
	for m, at := range published {
		latencies = append(latencies, c.arrivals[m][0].Sub(at))
	}
	slices.Sort(latencies)
	p99 := latencies[len(latencies)*99/100]
	b.Logf("%d events: p50 %v, p99 %v, at most %v; a worker took up to %d MiB",
		len(latencies), latencies[len(latencies)/2], p99, latencies[len(latencies)-1], memory>>20)
	b.ReportMetric(float64(p99)/float64(time.Millisecond), "p99-ms")
	rig.Check(b, rig.Want(p99 < target, "the p99 is not under %v", target))
}
