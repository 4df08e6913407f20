package quota

import (
	"slices"
	"time"

	"github.com/weir/weir/throttle"
)

// Ending is how a send ended, as far as limits care.
type Ending uint8

// The endings. A send whose end is unknown is not settled, and stays spent.
const (
	Unsent    Ending = iota // no byte was written, or the sink skipped it: every limit gets it back
	Refused                 // refused, failed or timed out: only a budget gets it back
	Delivered               // every limit is corrected to the real cost
)

// Settlement closes the account of messages that were reserved together.
type Settlement struct {
	Ending   Ending
	SentAt   time.Time
	Reserved Amount
	// Cost is what Delivered messages really cost.
	Cost int64
}

// maxDebt keeps sums of debts far from overflow. It is the largest cost that a message can state.
const maxDebt = 1_000_000_000_000

// Refund is an amount to give back, and when it was spent.
type Refund struct {
	Dated
	// Budgets says that only those get it.
	Budgets bool
}

// exact reports whether the reservation was right, as that of most sends is.
func (s *Settlement) exact() bool { return s.Ending == Delivered && s.Cost == s.Reserved.Cost }

// correction returns what to give back, and the cost to charge.
func (s *Settlement) correction() (refund Refund, debt int64) {
	refund = Refund{Dated{s.SentAt, s.Reserved}, s.Ending == Refused}
	if s.Ending == Delivered {
		over := s.Reserved.Cost - max(s.Cost, 0)
		refund.Amount, debt = Amount{Cost: max(over, 0)}, min(max(-over, 0), maxDebt)
	}
	return refund, debt
}

// from returns the units that one limit gets back.
func (r Refund) from(limit throttle.Limit) int64 {
	if r.Budgets && !limit.Delivered {
		return 0
	}
	return r.of(limit)
}

func correct(limiter *throttle.Limiter, now time.Time, refund Refund, debt int64) {
	for i, limit := range limiter.Limits() {
		limiter.Refund(now, i, refund.At, refund.from(limit))
		limiter.Charge(now, i, Amount{Cost: debt}.of(limit))
	}
}

// Settle corrects what Spend charged.
func (a *Account) Settle(now time.Time, s Settlement) {
	a.meter.open = max(a.meter.open-s.Reserved.Messages, 0)
	switch {
	case s.exact() && a.meter.ratio == 0:
	case a.shadow != nil:
		a.shadow.settle(now, s)
	case s.SentAt.UnixNano() >= a.meteredFrom:
		a.meter.settle(now, s)
	}
}

// ExpectsRefund reports whether a call in flight is likely to shorten the Wait when it ends.
func (a *Account) ExpectsRefund() bool { return a.meter.expectsRefund() }

func (m *meter) expectsRefund() bool { return m.open > 0 && m.ratio > 0 && m.ratio < 1 }

func (m *meter) settle(now time.Time, s Settlement) {
	refund, debt := s.correction()
	correct(m.limiter, now, refund, debt)
	if s.Ending == Delivered && s.Reserved.Cost > 0 {
		ratio := float64(max(s.Cost, 1)) / float64(s.Reserved.Cost)
		if m.ratio == 0 {
			m.ratio = ratio
		}
		m.ratio += (ratio - m.ratio) / 8
	}
	// A send that a Checkpoint has stored is no longer part of what is prepaid. Its window may end
	// before the refund is spent again, and a crash would then forget that second send.
	if m.prepaid == nil || s.SentAt.UnixNano() <= m.checkpointAt {
		return
	}
	for i, limit := range m.limiter.Limits() {
		if s.Reserved.Messages == 1 && m.slow(i, s.Reserved.Cost) || m.slow(i, 1) {
			m.prepaid[i] += refund.from(limit)
		}
	}
}

// settle corrects the end of the queue, since the message's own place in it is not known.
func (s *shadow) settle(now time.Time, settlement Settlement) {
	refund, debt := settlement.correction()
	if s.last.After(now) {
		now = s.last
	}
	refund.At = s.last
	correct(s.limiter, now, refund, debt)
}

// Settle corrects what Take charged. The ledger learns of it with the next Report.
func (s *Share) Settle(now time.Time, settlement Settlement) {
	if settlement.exact() || len(s.cap) == 0 || settlement.SentAt.Before(s.capFrom) {
		return
	}
	refund, debt := settlement.correction()
	if debt > 0 {
		s.spend(now, Amount{Cost: debt})
		s.indebted = true
	}
	if !slices.ContainsFunc(s.cap, func(limit throttle.Limit) bool { return refund.from(limit) > 0 }) {
		return
	}
	refund.At, s.corrected = dateOf(refund.At), s.corrected || settlement.Ending == Delivered
	if last := len(s.refunds) - 1; last >= 0 && s.refunds[last].At.Equal(refund.At) && s.refunds[last].Budgets == refund.Budgets {
		s.refunds[last].Amount = s.refunds[last].plus(refund.Amount)
	} else if len(s.refunds) < maxRefunds {
		s.refunds = append(s.refunds, refund)
	}
}

// maxRefunds bounds what waits for an exchange that hangs. Any more stay spent.
const maxRefunds = 1 << 14

// Unsettled reports whether there are corrections that no Report has had.
func (s *Share) Unsettled() bool { return s.indebted || len(s.refunds) > 0 }

// Corrected reports whether the ledger has need of RefundFormat.
func (s *Share) Corrected() bool { return s.corrected }
