package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/throttle"
)

// longestCapSleep bounds how long lanes wait behind a costly message that has since been purged.
const longestCapSleep = time.Minute

// sharedCap is the worker's part in the limit over all tenants.
type sharedCap struct {
	// limits is nil if the pool has no cap. fresh is a limiter of them that never spends.
	limits throttle.Limits
	fresh  *throttle.Limiter
	share  quota.Share

	busy bool
	// waited says that a message was waiting at the last exchange.
	waited      bool
	exchangedAt when.Instant
	// spentUntil is set when the ledger has nothing for a long while. Lanes then sleep.
	spentUntil when.Instant
}

func (c *sharedCap) set(limits throttle.Limits) error {
	if c.spentUntil = 0; len(limits) == 0 {
		c.limits = nil
		return nil
	}
	fresh, err := throttle.New(limits)
	if err == nil {
		c.limits, c.fresh = limits, fresh
	}
	return err
}

// excludes reports whether a message of that cost could never pass the cap.
func (c *sharedCap) excludes(now when.Instant, cost int64) bool {
	return c.limits != nil && c.fresh.Wait(now.Time(), cost) == throttle.Never
}

// takeFromCap spends a message's part of the cap, if the pool has one and the worker's share allows.
func (s *session) takeFromCap(cost int64) bool {
	c := &s.sharedCap
	if c.limits == nil {
		return true
	}
	if !c.share.Ask(cost) || !s.await(when.Of(c.share.Next())) {
		return false
	}
	c.share.Take(cost)
	return true
}

// binding reports whether ready lanes are waiting for the cap, and not for slots.
func (c *sharedCap) binding(now when.Instant) bool {
	return c.limits != nil && (c.share.Waiting() || c.waited && now.Sub(c.exchangedAt) < time.Second)
}

// startExchange settles with the pool's ledger, and asks it for more.
func (s *session) startExchange() {
	c := &s.sharedCap
	if c.limits == nil || c.busy || c.share.Idle() {
		return
	}
	wait := quota.ExchangeEvery
	if c.share.Waiting() && !c.waited {
		wait = urgentCommitAfter
	}
	if !s.await(c.exchangedAt.Add(wait)) {
		return
	}
	report := c.share.Report()
	served, weight := s.slots.Demand()
	report.Version, report.Cap, report.Served, report.Weight = s.rules.version, c.limits, served, float64(weight)
	c.busy, c.waited, c.exchangedAt = true, report.Waiting, s.now
	s.io.Exchange(report, func(grant quota.Grant, err error) {
		if c.busy = false; err != nil {
			return
		}
		c.share.Grant(s.now.Time(), report, grant.Total)
		if grant.Wait > 2*lookahead && report.Version == s.rules.version {
			c.spentUntil = s.now.Add(min(grant.Wait, longestCapSleep))
		}
	})
}
