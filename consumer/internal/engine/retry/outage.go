package retry

import (
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

const (
	outageTenants = 3
	outageAfter   = 10 * time.Second
	// outageProbes spaces a worker's probes of a sink that is down, however many lanes wait for it.
	outageProbes = 500 * time.Millisecond
)

// Outage tells a sink that is down from a tenant whose endpoint is: several tenants fail, and
// for a while none succeeds. The zero value is a sink that is well.
type Outage struct {
	since, failedAt, probedAt when.Instant
	tenants                   []string
	down                      bool
}

// Failed notes a tenant's backoff. If the sink is down, it returns for how long, and else 0.
func (o *Outage) Failed(now when.Instant, tenant string) time.Duration {
	if len(o.tenants) == 0 {
		o.since = now
	}
	o.failedAt = now
	if len(o.tenants) < outageTenants && !slices.Contains(o.tenants, tenant) {
		o.tenants = append(o.tenants, tenant)
	}
	if o.down = len(o.tenants) == outageTenants && now.Sub(o.since) >= outageAfter; !o.down {
		return 0
	}
	return now.Sub(o.since)
}

// Down reports whether the sink is.
func (o *Outage) Down() bool { return o.down }

// Probed notes a probe of the sink, and NextProbe is when another may begin.
func (o *Outage) Probed(now when.Instant) { o.probedAt = now }

func (o *Outage) NextProbe() when.Instant {
	if !o.down {
		return 0
	}
	return o.probedAt.Add(outageProbes)
}

// End follows a delivery, and reports whether the sink was down.
func (o *Outage) End() (wasDown bool) {
	wasDown, o.down, o.tenants = o.down, false, o.tenants[:0]
	return wasDown
}

// Abandoned reports whether nothing probes any more, since the failing tenants were paused or purged.
func (o *Outage) Abandoned(now when.Instant, sinkTimeout time.Duration) bool {
	return now.Sub(o.failedAt) > sinkTimeout+2*lastRetry
}
