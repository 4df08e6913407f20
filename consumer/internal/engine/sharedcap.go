package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/store"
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
	exchangedAt instant
	// spentUntil is set when the ledger has nothing for a long while. Lanes then sleep.
	spentUntil instant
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
func (c *sharedCap) excludes(now time.Time, cost int64) bool {
	return c.limits != nil && c.fresh.Wait(now, cost) == throttle.Never
}

// takeFromCap spends a message's part of the cap, if the pool has one and the worker's share allows.
func (s *session) takeFromCap(cost int64) bool {
	c := &s.sharedCap
	if c.limits == nil {
		return true
	}
	if c.spentUntil > s.now || !c.share.Has(cost) || !s.due(instantOf(c.share.Next())) {
		return false
	}
	c.share.Take(cost)
	return true
}

// binding reports whether ready lanes are waiting for the cap, and not for slots.
func (c *sharedCap) binding(now instant) bool {
	return c.limits != nil && (c.share.Waiting() || c.waited && now.sub(c.exchangedAt) < time.Second)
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
	if !s.due(c.exchangedAt.add(wait)) {
		return
	}
	report := c.share.Report()
	report.Version, report.Cap = s.rulesVersion, c.limits
	report.Served, report.Weight = s.slots.turn, float64(s.slots.weight)
	c.busy, c.waited, c.exchangedAt = true, report.Waiting, s.now
	s.spawn(s.ctx, func(ctx context.Context) func() {
		grant, err := s.exchange(ctx, report)
		s.report(ctx, "shared cap", err)
		return func() {
			if c.busy = false; err == nil {
				c.share.Grant(s.now.time(), report, grant.Total)
			}
			if grant.Wait > 2*lookahead && report.Version == s.rulesVersion {
				c.spentUntil = s.now.add(min(grant.Wait, longestCapSleep))
			}
		}
	})
}

func (s *session) exchange(ctx context.Context, report quota.Report) (grant quota.Grant, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Info.TTL/2)
	defer cancel()
	storeErr := s.Store.UpdateCap(ctx, s.id, func(ledger []byte, live []store.WorkerID) []byte {
		ledger, grant, err = quota.Exchange(ledger, s.clock.now().time(), live, s.id, report)
		return ledger
	})
	if err = errors.Join(storeErr, err); err != nil {
		return quota.Grant{}, fmt.Errorf("update the ledger: %w", err)
	}
	return grant, nil
}
