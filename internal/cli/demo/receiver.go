package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/weir/weir/internal/wait"
)

const (
	// maxLanes bounds the tallies. Messages of further tenants and classes are accepted, and not counted.
	maxLanes = 1000
	// shownBytes is how much of a user's own message is kept.
	shownBytes = 256
	maxBody    = 1 << 20
)

// Tally is what the receiver has seen of one tenant and class.
type Tally struct {
	Tenant   string `json:"tenant"`
	Class    string `json:"class,omitempty"`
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

type lane struct{ tenant, class string }

// Receiver is the endpoint that Weir protects. It is safe for concurrent use.
type Receiver struct {
	mu       sync.Mutex
	endpoint endpoint
	log      io.Writer
	tallies  map[lane]Tally
	own      Arrival
}

// NewReceiver returns one that answers as the scenario's endpoint does, and writes a line to log for each request.
func NewReceiver(s *Scenario, log io.Writer) *Receiver {
	return &Receiver{endpoint: s.endpoint(), log: log, tallies: map[lane]Tally{}}
}

// Serve answers at listen until ctx ends.
func (rc *Receiver) Serve(ctx context.Context, listen string, listening func(url string)) error {
	url, stop, err := serve(listen, rc)
	if err != nil {
		return err
	}
	defer stop()
	listening(url)
	<-ctx.Done()
	return nil
}

func (rc *Receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tenant, err := url.PathUnescape(r.Header.Get("Weir-Tenant"))
	class, classErr := url.PathUnescape(r.Header.Get("Weir-Class"))
	body, readErr := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if r.Method != http.MethodPost || errors.Join(err, classErr, readErr) != nil || tenant == "" || max(len(tenant), len(class)) > 256 {
		http.Error(w, "this is the demo's receiver: it takes what a worker posts, up to 1 MiB", http.StatusBadRequest)
		return
	}
	// A message that the demo did not publish has the number 0.
	number, _ := strconv.ParseInt(r.Header.Get(numberHeader), 10, 64)
	answer := rc.answer(request{event{tenant, number, body}, class, r.URL.Path, r.Header, time.Now()})
	if answer.after > 0 && !wait.For(r.Context(), answer.after) {
		return
	}
	if answer.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((answer.retryAfter+time.Second-1)/time.Second)))
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if json.Valid([]byte(answer.body)) {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(answer.status)
	fmt.Fprint(w, answer.body)
}

func (rc *Receiver) answer(r request) reply {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	answer, shown := rc.endpoint(r), string(r.body[:min(len(r.body), shownBytes)])
	fmt.Fprintf(rc.log, "%s %d %s %s %s\n", r.at.Format(time.TimeOnly), answer.status, printable(r.path), printable(r.tenant), printable(shown))

	t, known := rc.tallies[lane{r.tenant, r.class}]
	if t.Tenant, t.Class = r.tenant, r.class; answer.status >= http.StatusMultipleChoices {
		t.Refused++
	} else {
		t.Accepted++
		if sent, _ := strconv.ParseInt(r.header.Get(sentHeader), 10, 64); sent > 0 {
			t.addWait(r.at.Sub(time.UnixMicro(sent)).Seconds())
		}
	}
	if r.number == 0 {
		rc.own = Arrival{r.tenant, shown, r.at}
	}
	if known || len(rc.tallies) < maxLanes {
		rc.tallies[lane{r.tenant, r.class}] = t
	}
	return answer
}

// printable keeps a request to one line, and from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

func (t *Tally) addWait(seconds float64) {
	t.Timed++
	t.LastWait, t.LongestWait = seconds, max(t.LongestWait, seconds)
	t.MeanWait += (seconds - t.MeanWait) / float64(t.Timed)
}

// TalliesOf returns one for each class that the tenant has sent.
func (rc *Receiver) TalliesOf(tenant string) []Tally {
	return slices.DeleteFunc(rc.Tallies(), func(t Tally) bool { return t.Tenant != tenant })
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
		return cmp.Or(cmp.Compare(b.Accepted, a.Accepted), cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Class, b.Class))
	})
	return tallies
}

// Own returns the latest message that a user published, if there is one.
func (rc *Receiver) Own() (Arrival, bool) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	return rc.own, !rc.own.At.IsZero()
}
