package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
)

func BenchmarkHTTP1000Tenants(b *testing.B) {
	median(b, func(b *testing.B) []row {
		on, t, n := startNATS(b), newTraffic(rig.Tenants("tenant", 1000)), scaled(b, 80_000)
		t.fill(b, on, n)

		to := startEndpoint(b, t)
		forwarder := startActor(b, "nats-forward", on.actor.address, string(sourceLog), to.URL, strconv.Itoa(n))
		end := meterCPU(b, "the bare forwarder", process{"forwarder", forwarder.pid}, on.server())
		bare := awaitCount(b, n, to.count)
		end()
		forwarder.stop()
		to.verify(b, n)

		to = startEndpoint(b, t)
		p := newPool(b, on, ample)
		w := p.Launch("WEIR_SINK=" + to.URL)
		end = p.meter("Weir")
		rate := awaitCount(b, n, to.count)
		end()
		work := fmt.Sprintf("To HTTP, %s tenants under their limit, %s messages", count(len(t.tenants)), count(n))
		r := ratioRow(work, rate, "bare forwarder", bare, w.PeakRSS())
		p.stop()
		to.verify(b, n)
		r.figure += p.deferredShare(n)
		return []row{r}
	})
}

// endpoint accepts every request at once. Requests overlap, so their order is not checked.
type endpoint struct {
	*httptest.Server
	mu       sync.Mutex
	tally    *tally
	requests int
}

func startEndpoint(b *testing.B, t *traffic) *endpoint {
	e := &endpoint{tally: t.tally()}
	e.Server = httptest.NewServer(e)
	b.Cleanup(e.Close)
	return e
}

func (e *endpoint) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var body [rig.BodySize + 1]byte
	n, _ := io.ReadFull(r.Body, body[:]) // the tally refuses a body of any other size
	e.mu.Lock()
	defer e.mu.Unlock()
	e.requests++
	e.tally.once(body[:n])
}

func (e *endpoint) count() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.requests
}

func (e *endpoint) verify(b *testing.B, n int) {
	e.Close()
	e.tally.want(b, n)
}
