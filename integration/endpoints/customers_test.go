package endpoints

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

// customers are the endpoints of a webhook sender. Each has its own path and secret, and its name says how it behaves.
type customers struct {
	t testing.TB
	// url reaches their server, and deadURL a port that refuses connections.
	url, deadURL string

	mu       sync.Mutex
	arrivals map[checker.Ref][]time.Time
	requests map[string]int // by the kind of customer
}

// The kinds of customer, and the starts of their names.
const healthy, dead, hanging, gone = "healthy", "dead", "hanging", "gone"

// thanks is what a healthy customer answers.
const thanks = "thank you"

func kindOf(customer string) string {
	kind, _, _ := strings.Cut(customer, "-")
	return kind
}

func secretOf(customer string) string {
	sum := sha256.Sum256([]byte(customer))
	return "whsec_" + base64.StdEncoding.EncodeToString(sum[:])
}

// event makes a message's body say whose it is, under the signature.
func event(m *rig.Message) { m.Body = fmt.Appendf(nil, `{"customer":%q,"event":%q}`, m.Tenant, m.ID) }

// newCustomers starts their server, and returns a pool that may reach loopback and has no customer's URL yet.
func newCustomers(t testing.TB, env ...string) (*customers, *rig.Pool) {
	t.Helper()
	c := &customers{t: t, deadURL: refusingURL(t), arrivals: map[checker.Ref][]time.Time{}, requests: map[string]int{}}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /hooks/{customer}", c.serve)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c, rig.New(t, rig.NATS, append([]string{"WEIR_SINK=webhooks", "WEIR_SINK_ALLOW_NETS=127.0.0.1/32"}, env...)...)
}

// refusingURL holds a port without listening on it, so that nothing else can come to answer there.
func refusingURL(t testing.TB) string {
	t.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	rig.Must(t, err)
	syscall.CloseOnExec(socket)
	t.Cleanup(func() { syscall.Close(socket) })
	rig.Must(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	rig.Must(t, err)
	return fmt.Sprint("http://127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

// onboard gives the customers their URLs and secrets, from a spreadsheet.
func (c *customers) onboard(p *rig.Pool, names []string) {
	c.t.Helper()
	sheet := []byte("tenant,url,secrets\n")
	for _, name := range names {
		url := c.url
		if kindOf(name) == dead {
			url = c.deadURL
		}
		sheet = fmt.Appendf(sheet, "%s,%s/hooks/%[1]s,%[3]s\n", name, url, secretOf(name))
	}
	path := filepath.Join(c.t.TempDir(), "customers.csv")
	rig.Must(c.t, os.WriteFile(path, sheet, 0o600))
	p.Run("limit", "apply", path)
}

func (c *customers) serve(w http.ResponseWriter, r *http.Request) {
	now, customer := time.Now(), r.PathValue("customer")
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // not a whole request: its worker has stopped
	}
	verifier, err := standardwebhooks.NewWebhook(secretOf(customer))
	if err == nil {
		err = verifier.Verify(body, r.Header)
	}
	var m checker.Ref
	if err == nil {
		_, err = fmt.Sscanf(string(body), `{"customer":%q,"event":%q}`, &m.Tenant, &m.ID)
	}
	if err != nil || m.Tenant != customer {
		c.t.Errorf("%s got %s: %v", customer, body, err)
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	if c.requests[kindOf(customer)]++; kindOf(customer) == healthy {
		c.arrivals[m] = append(c.arrivals[m], now)
	}
	c.mu.Unlock()
	switch kindOf(customer) {
	case healthy:
		fmt.Fprint(w, thanks)
	case hanging:
		<-r.Context().Done()
	case gone:
		w.WriteHeader(http.StatusGone)
	}
}

// count returns how many different events the healthy customers have, and how many requests each kind has had.
func (c *customers) count(kind string) (events, requests int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.arrivals), c.requests[kind]
}

// await waits until the healthy customers have n different events.
func (c *customers) await(n int) {
	c.t.Helper()
	rig.Await(c.t, "the healthy customers' events", func() error {
		events, _ := c.count(healthy)
		return rig.Want(events >= n, "they have %d of %d", events, n)
	})
}

// wantOnce expects the healthy customers to have n events, and none twice.
func (c *customers) wantOnce(n int) {
	c.t.Helper()
	events, requests := c.count(healthy)
	rig.Check(c.t, rig.Want(events == n && requests == n, "%d of %d events came in %d requests", events, n, requests))
}
