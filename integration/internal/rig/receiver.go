package rig

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/checker"
)

// Request is what a script sees of a request.
type Request struct {
	At         time.Time
	Tenant, ID string
	Earlier    int // how many requests this message has had before
	Path       string
	Header     http.Header
	Body       []byte
}

// Answer is what a script makes of a request. The zero value is 200 at once.
type Answer struct {
	Status  int
	Header  http.Header
	Delay   time.Duration   // before answering
	Until   <-chan struct{} // if set, the answer also waits for it to be closed
	Hang    bool            // never answer, and do not accept
	Endless bool            // send the status, then a body that never ends
}

// Receiver is an HTTP sink that records every request.
type Receiver struct {
	URL string

	mu       sync.Mutex
	script   func(Request) Answer
	requests []checker.Request
	messages map[checker.Ref]fate
	accepted map[string]int
}

type fate struct {
	requests int
	accepted bool
}

// NewReceiver starts a receiver that accepts everything.
func NewReceiver(t testing.TB) *Receiver {
	r := &Receiver{messages: map[checker.Ref]fate{}, accepted: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.URL = server.URL
	return r
}

// Script decides the answers from now on; nil accepts everything. It is called for one request at a time, under the
// receiver's lock, so it must neither block nor call the receiver. Once it is replaced, what it wrote is safe to read.
func (r *Receiver) Script(script func(Request) Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = script
}

// Requests returns the requests so far, in order of arrival: all of them, or those of the given tenants.
func (r *Receiver) Requests(tenants ...string) []checker.Request {
	r.mu.Lock()
	all := r.requests // only ever appended to, so it can be copied without holding up arrivals
	r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(all), func(q checker.Request) bool {
		return len(tenants) > 0 && !slices.Contains(tenants, q.Tenant)
	})
}

// Accepted returns how many different messages of the tenant it has accepted.
func (r *Receiver) Accepted(tenant string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted[tenant]
}

func (r *Receiver) serve(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	tenant, nameErr := url.PathUnescape(req.Header.Get("Weir-Tenant"))
	if err != nil || nameErr != nil {
		panic(http.ErrAbortHandler) // not a whole request: its worker was killed
	}
	answer := r.record(Request{Tenant: tenant, ID: req.Header.Get(IDHeader), Path: req.URL.Path, Header: req.Header, Body: body})
	if answer.Hang {
		<-req.Context().Done()
		panic(http.ErrAbortHandler)
	}
	if answer.Delay > 0 {
		select {
		case <-time.After(answer.Delay):
		case <-req.Context().Done():
		}
	}
	if answer.Until != nil {
		select {
		case <-answer.Until:
		case <-req.Context().Done():
		}
	}
	maps.Copy(w.Header(), answer.Header)
	w.WriteHeader(answer.Status)
	if answer.Endless && http.NewResponseController(w).Flush() == nil {
		<-req.Context().Done()
	}
}

func (r *Receiver) record(q Request) (answer Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ref := checker.Ref{Tenant: q.Tenant, ID: q.ID}
	before := r.messages[ref]
	q.At, q.Earlier = time.Now(), before.requests
	if r.script != nil {
		answer = r.script(q)
	}
	answer.Status = cmp.Or(answer.Status, http.StatusOK)
	accepted := !answer.Hang && answer.Status/100 == 2
	if accepted && !before.accepted {
		r.accepted[q.Tenant]++
	}
	r.messages[ref] = fate{before.requests + 1, before.accepted || accepted}
	r.requests = append(r.requests, checker.Request{
		At: q.At, Tenant: q.Tenant, ID: q.ID, Key: q.Header.Get("Idempotency-Key"), Accepted: accepted,
	})
	return answer
}
