package engine

import (
	"fmt"
	"slices"
	"time"
)

const (
	outageTenants = 3
	outageAfter   = 10 * time.Second
)

// outage tells a sink that is down from a tenant whose endpoint is: several tenants fail, and
// for a while none succeeds. Only the first makes a worker not ready.
type outage struct {
	since, failedAt, loggedAt instant
	tenants                   []string
	reported                  bool
}

func (o *outage) failed(l *lane, err error) {
	s := l.s
	if s.now.sub(o.loggedAt) >= outageAfter {
		o.loggedAt = s.now
		s.Log.Warn("the sink is not taking a tenant's messages", "tenant", l.tenant, "error", err)
	}
	if len(o.tenants) == 0 {
		o.since = s.now
	}
	o.failedAt = s.now
	if len(o.tenants) < outageTenants && !slices.Contains(o.tenants, l.tenant) {
		o.tenants = append(o.tenants, l.tenant)
	}
	if lasted := s.now.sub(o.since); len(o.tenants) == outageTenants && lasted >= outageAfter {
		o.reported = true
		s.Health.Report("sink", fmt.Errorf("nothing delivered for %s: %w", lasted.Round(time.Second), err))
	}
}

func (o *outage) delivered(s *session) {
	o.tenants = o.tenants[:0]
	if o.reported {
		o.reported = false
		s.Health.Report("sink", nil)
	}
}

// expire ends an outage that nothing probes any more, since its tenants were paused or purged.
func (o *outage) expire(s *session) {
	if s.now.sub(o.failedAt) > s.SinkTimeout+2*lastRetry {
		o.delivered(s)
	}
}
