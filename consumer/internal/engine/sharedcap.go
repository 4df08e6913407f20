package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/throttle"
)

const (
	// longestCapSleep bounds how long lanes wait behind a costly message that has since been purged.
	longestCapSleep = time.Minute
	// capRecheck is how often the ledger is asked meanwhile, since any worker may give units back.
	// That goes on for capRecheckFor, or throughout if costs are being corrected.
	capRecheck, capRecheckFor = time.Second, 10 * time.Second
)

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
	// took is how long the slower of recent exchanges have taken.
	took time.Duration
	// spentUntil is set when the ledger has nothing for a long while. Lanes then sleep.
	spentUntil when.Instant
	// refused is the cost that the ledger had nothing for, at spentAt.
	refused int64
	spentAt when.Instant
}

func (c *sharedCap) set(now when.Instant, limits throttle.Limits) error {
	if c.spentUntil = 0; len(limits) == 0 {
		c.limits = nil
		c.share.SetCap(now.Time(), nil)
		return nil
	}
	fresh, err := throttle.New(limits)
	if err == nil {
		c.limits, c.fresh = limits, fresh
		c.share.SetCap(now.Time(), limits)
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
	if !c.share.Ask(cost) || !s.await(when.Of(c.share.Next(s.now.Time(), cost))) {
		return false
	}
	c.share.Take(s.now.Time(), cost)
	return true
}

// binding reports whether ready lanes are waiting for the cap, and not for slots.
func (c *sharedCap) binding(now when.Instant) bool {
	return c.limits != nil && (c.share.Waiting() || c.waited && now.Sub(c.exchangedAt) < time.Second)
}

// ahead is how long a grant has to last: until the next one has surely come.
func (c *sharedCap) ahead() time.Duration {
	return min(max(c.took, quota.ExchangeEvery)+c.took+quota.ExchangeEvery/2, lookahead)
}

// settled reports whether the worker may leave without the ledger missing a debt or a refund.
func (c *sharedCap) settled() bool { return c.limits == nil || !c.busy && !c.share.Unsettled() }

// format is what the pool's format has to be for the cap's sake, or 0.
func (c *sharedCap) format() int {
	if c.share.Corrected() {
		return quota.RefundFormat
	}
	return 0
}

// startExchange settles with the pool's ledger, and asks it for more.
func (s *session) startExchange() {
	c := &s.sharedCap
	if c.limits == nil || c.busy {
		return
	}
	hopeful := c.share.Corrected() || s.now.Sub(c.spentAt) < capRecheckFor
	if c.spentUntil > s.now && (c.share.Unsettled() || hopeful && s.await(c.exchangedAt.Add(capRecheck))) {
		c.share.Ask(c.refused)
	}
	if c.share.Idle() {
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
	report.Version, report.Format, report.Served, report.Weight = s.rules.version, s.keeper.Format(), served, float64(weight)
	report.Ahead = c.ahead()
	c.busy, c.waited, c.exchangedAt = true, report.Waiting, s.now
	s.io.Exchange(report, func(grant quota.Grant, err error) {
		if c.busy = false; err != nil {
			return
		}
		c.took = max(s.now.Sub(c.exchangedAt), c.took*7/8)
		c.share.Grant(s.now.Time(), report, grant)
		if report.Waiting && report.Version == s.rules.version {
			s.awaitCap(report.Step.Cost, grant.Wait)
		}
	})
}

// awaitCap has the lanes sleep through a long wait for the cap, and wakes them if it has shortened.
func (s *session) awaitCap(cost int64, wait time.Duration) {
	c := &s.sharedCap
	until := s.now.Add(min(wait-c.ahead(), longestCapSleep))
	switch {
	case c.spentUntil <= s.now:
		if wait > 2*lookahead {
			c.spentUntil, c.refused, c.spentAt = until, cost, s.now
		}
	case until < c.spentUntil.Add(-quota.ExchangeEvery):
		if c.spentUntil = until; wait <= 2*lookahead {
			c.spentUntil = 0
		}
		for _, sh := range s.shards {
			sh.touchAll()
		}
	}
}
