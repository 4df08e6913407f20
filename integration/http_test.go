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
		{"301 302 303 307 308 404 500 hang", 2, true},
	}
	p := rig.New(t, rig.NATS, "WEIR_MAX_ATTEMPTS=2", "WEIR_SINK_TIMEOUT=2s", "WEIR_DEFAULT_CONCURRENCY=1")
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		rig.Check(t, rig.Want(r.Path == "/", "a redirect was followed to %s", r.Path))
		if r.ID != "1" || r.Earlier >= 3 {
			return rig.Answer{}
		}
		status, _ := strconv.Atoi(r.Tenant)
		return rig.Answer{Status: status, Hang: r.Tenant == "hang", Header: http.Header{"Location": {"/elsewhere"}}}
	})
	p.Start(1)
	for _, o := range outcomes {
		for tenant := range strings.FieldsSeq(o.tenants) {
			p.Dump(tenant, 3)
		}
	}
	rig.Await(t, "every message to end", func() error {
		totals := p.Overview().Totals
		return rig.Want(totals.Delivered+totals.Dead >= 18*3, "counted %+v", totals)
	})
	h, letters := p.History(), p.DeadLetters()
	rig.Check(t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), h.CheckDuplicates(0))
	for _, o := range outcomes {
		for tenant := range strings.FieldsSeq(o.tenants) {
			requests := len(p.Receiver.Requests(tenant)) - 2
			i := slices.IndexFunc(letters, func(l admin.DeadLetter) bool { return l.Tenant == tenant })
			rig.Check(t, rig.Want(requests == o.requests && (i >= 0) == o.dead, "%s: %d requests; dead is %t", tenant, requests, i >= 0))
			if i >= 0 {
				named := tenant == "hang" || strings.Contains(letters[i].Reason, tenant)
				rig.Check(t, rig.Want(named && letters[i].Attempts == o.requests, "dead letter %+v", letters[i]))
			}
		}
	}
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	const wait = 2 * time.Second
	p := rig.New(t, rig.NATS, "WEIR_MAX_ATTEMPTS=1")
	// Each tenant is named after its Retry-After, and refused for a while from its first request.
	obeyed, ignored := []string{"2", "date"}, []string{"Mon, 02 Jan 2006 15:04:05 GMT", "0", "-1", "soon"}
	const huge = "9999999999"
	first := map[string]time.Time{}
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		value := r.Tenant
		if r.Earlier == 0 {
			first[r.Tenant] = r.At
		}
		if r.Tenant == "date" {
			value = r.At.Add(wait + time.Second).UTC().Format(http.TimeFormat) // cut to whole seconds
		}
		if r.At.Sub(first[r.Tenant]) > wait/2 {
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
		rig.Check(t, rig.Want(gap >= wait && gap < wait+time.Second+slack(), "Retry-After %s was obeyed after %v", tenant, gap))
	}
	for _, tenant := range ignored {
		requests := len(p.Receiver.Requests(tenant))
		rig.Check(t, rig.Want(requests > 1 && requests < 10, "Retry-After %s led to %d requests", tenant, requests))
	}
	shown := p.AwaitTenant(huge, "wait on the sink", func(s admin.Tenant) bool { return s.WaitingOn == "sink" && s.ETASeconds != nil })
	rig.Check(t, rig.Want(*shown.ETASeconds > 3000 && *shown.ETASeconds < 3700 && len(p.Receiver.Requests(huge)) == 1,
		"a huge Retry-After should wait for an hour, not %.0f s", *shown.ETASeconds))
}

func TestAnEndlessBodyFreesItsSlotAtTheTimeOut(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	p := rig.New(t, rig.NATS, "WEIR_SLOTS=1", "WEIR_SINK_TIMEOUT="+timeout.String())
	p.Receiver.Script(func(r rig.Request) rig.Answer { return rig.Answer{Endless: r.ID == "1"} })
	p.Start(1)
	p.Dump("acme", 2)
	h := wantClean(t, p)
	gap := h.Requests[1].At.Sub(h.Requests[0].At)
	rig.Check(t, rig.Want(gap > timeout/2 && gap < timeout+slack(), "the only slot was free after %v", gap))
}

func TestHangingEndpointsDelayNobodyElse(t *testing.T) {
	hanging, healthy := rig.Tenants("hanging", 100), rig.Tenants("healthy", 5)
	// The time-out is longer than the slack, so waiting for a hanging request's slot would show.
	p := rig.New(t, rig.NATS, "WEIR_SINK_TIMEOUT="+rig.Size("4s", "30s"), "WEIR_DRAIN_TIMEOUT=1s")
	p.Receiver.Script(func(r rig.Request) rig.Answer { return rig.Answer{Hang: strings.HasPrefix(r.Tenant, "hanging")} })
	p.Start(1)
	began := time.Now()
	for _, tenant := range hanging {
		p.Dump(tenant, 20) // at a concurrency of 16, they ask for three times the slots there are
	}
	p.Flow(rig.Traffic{Tenants: healthy, Rate: 10, Count: rig.Size(55, 700)})()
	p.AwaitDelivered(healthy...)
	latencies, stuck := p.Latencies(began, healthy...), len(p.Receiver.Requests(hanging...))
	t.Logf("beside %d hanging requests, latency was %v at the median and %v at the 99th percentile",
		stuck, percentile(latencies, 50), percentile(latencies, 99))
	rig.Check(t, rig.Want(stuck >= len(hanging) && percentile(latencies, 99) < slack(), "healthy tenants waited"))
	p.Stop()
}
