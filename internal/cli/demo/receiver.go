package demo

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	refuseEvery = 60
	// maxTenants bounds the tallies. Messages of further tenants are accepted, and not counted.
	maxTenants = 1000
	// shownBytes is how much of a user's own message is kept.
	shownBytes = 256
)

// Tally is what the receiver has seen of one tenant.
type Tally struct {
	Tenant   string `json:"tenant"`
	Accepted int64  `json:"accepted"`
	Refused  int64  `json:"refused"`
	// The waits run from publishing to arrival, over the Timed messages: those accepted that the demo published.
	Timed       int64   `json:"timed"`
	LastWait    float64 `json:"last_wait_seconds"`
	MeanWait    float64 `json:"mean_wait_seconds"`
	LongestWait float64 `json:"longest_wait_seconds"`
}

// Arrival is a message that is not part of the story.
type Arrival struct {
	Tenant, Body string
	At           time.Time
}

// Receiver is the endpoint that Weir protects. The zero value is ready for concurrent use.
type Receiver struct {
	mu      sync.Mutex
	tallies map[string]Tally
	// refused is the highest number refused. Each is refused only once, so that a replay succeeds.
	refused int64
	own     Arrival
}

func (rc *Receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tenant, err := url.PathUnescape(r.Header.Get("Weir-Tenant"))
	body, readErr := io.ReadAll(io.LimitReader(r.Body, shownBytes))
	if r.Method != http.MethodPost || err != nil || readErr != nil || tenant == "" || len(tenant) > 256 {
		http.Error(w, "this is the demo's receiver: it takes what a worker posts", http.StatusBadRequest)
		return
	}
	// Both are 0 on a message that does not have them.
	number, _ := strconv.ParseInt(r.Header.Get(numberHeader), 10, 64)
	sent, _ := strconv.ParseInt(r.Header.Get(sentHeader), 10, 64)
	if !rc.accept(event{tenant, number, body}, sent, time.Now()) {
		http.Error(w, "the order has no shipping address", http.StatusUnprocessableEntity)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (rc *Receiver) accept(e event, sentMicros int64, now time.Time) bool {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	t, known := rc.tallies[e.tenant]
	t.Tenant = e.tenant
	refuse := e.tenant == Refuser && e.number%refuseEvery == 2 && e.number > rc.refused
	if refuse {
		rc.refused = e.number
		t.Refused++
	} else {
		t.Accepted++
	}
	if !refuse && sentMicros > 0 {
		t.addWait(now.Sub(time.UnixMicro(sentMicros)).Seconds())
	}
	if e.number == 0 {
		rc.own = Arrival{e.tenant, string(e.body), now}
	}
	if rc.tallies == nil {
		rc.tallies = map[string]Tally{}
	}
	if known || len(rc.tallies) < maxTenants {
		rc.tallies[e.tenant] = t
	}
	return !refuse
}

func (t *Tally) addWait(seconds float64) {
	t.Timed++
	t.LastWait, t.LongestWait = seconds, max(t.LongestWait, seconds)
	t.MeanWait += (seconds - t.MeanWait) / float64(t.Timed)
}

// Tally returns zeros for a tenant that has sent nothing.
func (rc *Receiver) Tally(tenant string) Tally {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	return rc.tallies[tenant]
}

// Tallies returns every tenant's, most accepted first.
func (rc *Receiver) Tallies() []Tally {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	tallies := make([]Tally, 0, len(rc.tallies))
	for _, t := range rc.tallies {
		tallies = append(tallies, t)
	}
	slices.SortFunc(tallies, func(a, b Tally) int {
		return cmp.Or(cmp.Compare(b.Accepted, a.Accepted), cmp.Compare(a.Tenant, b.Tenant))
	})
	return tallies
}

// Own returns the latest message that a user published, if there is one.
func (rc *Receiver) Own() (Arrival, bool) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	return rc.own, !rc.own.At.IsZero()
}
