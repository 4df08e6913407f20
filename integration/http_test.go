package integration

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestWhatEachStatusMeans(t *testing.T) {
	t.Parallel()
	// Each tenant is named after the answer to its first message's first three requests.
	outcomes := []struct {
		tenants  string
		requests int
		dead     bool
	}{
		{"200 204", 1, false},
		{"401 429 502 503", 4, false},
		{"400 413 415 422", 1, true},
		{"301 302 303 307 308 404 500", 2, true},
	}
	p := newPool(t, rig.NATS, "WEIR_MAX_ATTEMPTS=2")
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		rig.Check(t, rig.Want(r.Path == "/", "a redirect was followed to %s", r.Path))
		if r.ID != "1" || r.Earlier >= 3 {
			return rig.Answer{}
		}
		status, _ := strconv.Atoi(r.Tenant)
		return rig.Answer{Status: status, Header: http.Header{"Location": {"/elsewhere"}}}
	})
	p.Start(1)
	for _, o := range outcomes {
		for tenant := range strings.FieldsSeq(o.tenants) {
			p.Dump(tenant, 3)
		}
	}
	rig.Await(t, "every message to end", func() error {
		totals := p.Overview().Totals
		return rig.Want(totals.Delivered+totals.Dead >= 17*3, "counted %+v", totals)
	})
	h, letters := p.History(), p.DeadLetters()
	rig.Check(t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), h.CheckDuplicates(0))
	for _, o := range outcomes {
		for tenant := range strings.FieldsSeq(o.tenants) {
			requests := len(p.Receiver.Requests(tenant)) - 2
			i := slices.IndexFunc(letters, func(l admin.DeadLetter) bool { return l.Tenant == tenant })
			rig.Check(t, rig.Want(requests == o.requests && (i >= 0) == o.dead, "%s: %d requests; dead is %t", tenant, requests, i >= 0))
			if i >= 0 {
				named := strings.Contains(letters[i].Reason, tenant)
				rig.Check(t, rig.Want(named && letters[i].Attempts == o.requests, "dead letter %+v", letters[i]))
			}
		}
	}
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	const wait = 2 * time.Second
	p := rig.New(t, rig.NATS, "WEIR_MAX_ATTEMPTS=1")
	// Each tenant is named after its Retry-After, and refused once if that is to be obeyed, or else three times.
	obeyed, ignored := []string{"2", "date"}, []string{"Mon, 02 Jan 2006 15:04:05 GMT", "0", "-1", "soon"}
	const huge = "9999999999"
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		value := r.Tenant
		if r.Tenant == "date" {
			value = r.At.Add(wait + time.Second).UTC().Format(http.TimeFormat) // cut to whole seconds
		}
		if r.Earlier == 3 || r.Earlier == 1 && slices.Contains(obeyed, r.Tenant) {
			return rig.Answer{}
		}
		return rig.Answer{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {value}}}
	})
	p.Start(1)
	for _, tenant := range slices.Concat(obeyed, ignored, []string{huge}) {
		p.Dump(tenant, 1)
	}
	p.AwaitDelivered(slices.Concat(obeyed, ignored)...)
	for _, tenant := range obeyed {
		requests := p.Receiver.Requests(tenant)
		gap := requests[1].At.Sub(requests[0].At)
		rig.Check(t, rig.Want(gap >= wait, "Retry-After %s was obeyed after %v", tenant, gap))
	}
	for _, tenant := range ignored {
		// Waits double from 0.1 s, give or take a quarter.
		requests := p.Receiver.Requests(tenant)
		took := requests[3].At.Sub(requests[0].At)
		rig.Check(t, rig.Want(took >= 700*time.Millisecond*3/4, "Retry-After %s led to three retries in %v", tenant, took))
	}
	p.AwaitTenant(huge, "wait on the sink for an hour", func(s admin.Tenant) bool {
		return s.WaitingOn == "sink" && s.ETASeconds != nil && *s.ETASeconds > 3000 && *s.ETASeconds < 3700
	})
	rig.Check(t, rig.Want(len(p.Receiver.Requests(huge)) == 1, "a huge Retry-After was not obeyed"))
}

func TestAnEndlessBodyFreesItsSlotAtTheTimeOut(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	p := newPool(t, rig.NATS, "WEIR_SLOTS=1", "WEIR_SINK_TIMEOUT="+timeout.String())
	p.Receiver.Script(func(r rig.Request) rig.Answer { return rig.Answer{Endless: r.ID == "1"} })
	p.Start(1)
	published := time.Now()
	p.Dump("acme", 2)
	waited := wantClean(t, p).Requests[1].At.Sub(published)
	rig.Check(t, rig.Want(waited >= timeout, "the only slot was free after %v", waited))
}

func TestARequestThatHangsUsesAnAttempt(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS, "WEIR_MAX_ATTEMPTS=2", "WEIR_SINK_TIMEOUT=1s")
	p.Receiver.Script(func(rig.Request) rig.Answer { return rig.Answer{Hang: true} })
	p.Start(1)
	p.Dump("acme", 1)
	letter, requests := p.AwaitDead(1)[0], len(p.Receiver.Requests())
	rig.Check(t, rig.Want(letter.Attempts == 2 && requests > 0 && requests <= 2, "after %d requests, the dead letter is %+v", requests, letter))
}

func TestHangingEndpointsDelayNobodyElse(t *testing.T) {
	t.Parallel()
	// No request times out, so a message that waited for a hanging one's slot would never arrive.
	besideHangingEndpoints(t, rig.New(t, rig.NATS, "WEIR_SINK_TIMEOUT=1h"), 10)
}

// besideHangingEndpoints sends that many messages for each healthy tenant, and returns their latencies.
func besideHangingEndpoints(t testing.TB, p *rig.Pool, count int) []time.Duration {
	hanging, healthy := rig.Tenants("hanging", 100), rig.Tenants("healthy", 5)
	p.Receiver.Script(func(r rig.Request) rig.Answer { return rig.Answer{Hang: strings.HasPrefix(r.Tenant, "hanging")} })
	p.Start(1, "WEIR_DRAIN_TIMEOUT=1s")
	for _, tenant := range hanging {
		p.Dump(tenant, 20) // at a concurrency of 16, they ask for three times the slots there are
	}
	for _, tenant := range hanging {
		rig.Await(t, "a request to hang", func() error { return rig.Want(len(p.Receiver.Requests(tenant)) > 0, "%s has none", tenant) })
	}
	began := time.Now()
	p.Flow(rig.Traffic{Tenants: healthy, Rate: 10, Count: count})()
	p.AwaitDelivered(healthy...)
	p.Stop()
	return p.Latencies(began, healthy...)
}
