package quota

import (
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/throttle"
)

const (
	// urgentExchange is how soon after the last exchange a message that has begun to wait gets one.
	urgentExchange = 40 * time.Millisecond
	// longWait is one in which the ledger is asked seldom: after longestSleep at the latest.
	longWait, longestSleep = 3 * Horizon / 2, time.Minute
	// Any worker may give units back, so at first it is asked every recheckEvery. That goes on for
	// recheckFor, or throughout if costs are being corrected or units saved up.
	recheckEvery, recheckFor = time.Second, 10 * time.Second
)

// Stake is one worker's part in one cap: its share of the limits, its permits and its pace.
// The zero Stake holds nothing back.
type Stake struct {
	share   Share
	permits permits
	// fresh is a limiter of the cap's limits that never spends. It is nil if there are none.
	fresh *throttle.Limiter
	// pacer is set if the cap is adaptive. rate measures deliveries for it.
	pacer *pacer
	rate  when.Rate

	// cheaper are the costs of the messages that could overtake the one that waits.
	cheaper []int64
	// overtakes says that they may. slack is by how much they may still delay a costlier message.
	overtakes bool
	slack     time.Duration

	reportedAt when.Instant
	// waited says that a message was waiting then.
	waited bool
	// Since spentAt, messages that cost refused or more are known to wait until spentUntil.
	refused             int64
	spentAt, spentUntil when.Instant
	// saving is as of the last Grant.
	saving bool
}

// CapTerms are the part of a cap's rule that a stake follows.
type CapTerms struct {
	Limits      throttle.Limits
	Concurrency int
	Adaptive    bool
}

// SetTerms keeps what was spent and what is in flight. It changes nothing if the limits are invalid.
func (s *Stake) SetTerms(now when.Instant, t CapTerms) error {
	fresh, err := throttle.New(t.Limits)
	if err != nil {
		return err
	}
	if s.fresh, s.spentUntil = fresh, 0; len(t.Limits) == 0 {
		s.fresh = nil
	}
	s.share.SetCap(now.Time(), t.Limits)
	s.permits.limit, s.permits.allowed = t.Concurrency, min(s.permits.allowed, t.Concurrency)
	if !t.Adaptive {
		s.pacer = nil
	} else if s.pacer == nil {
		s.pacer = new(pacer)
	}
	return nil
}

// Excludes reports whether a message of that cost could never pass.
func (s *Stake) Excludes(now when.Instant, cost int64) bool {
	return s.fresh != nil && s.fresh.Wait(now.Time(), cost) == throttle.Never
}

// SpentUntil is when a message of that cost could go, if that is known to be far off.
func (s *Stake) SpentUntil(cost int64) when.Instant {
	if cost < s.refused {
		return 0
	}
	return s.spentUntil
}

// Binding reports whether messages have just had to wait.
func (s *Stake) Binding(now when.Instant) bool {
	return s.waiting() || s.waited && now.Sub(s.reportedAt) < recheckEvery+ExchangeEvery
}

func (s *Stake) waiting() bool { return s.share.Waiting() || s.permits.short }

// opens returns when the units for a message, beside those reserved, may be spent: when.Never if they are not granted.
func (s *Stake) opens(now when.Instant, cost int64) when.Instant {
	at := now
	if s.fresh != nil {
		at = max(at, s.share.opens(s.share.reserved.plus(Amount{1, cost})), when.Of(s.share.next))
	}
	if s.pacer != nil {
		at = max(at, now.Add(s.pacer.Wait(now.Time())))
	}
	return at
}

// Fits reports whether a message that has no reservation may go now.
func (s *Stake) Fits(now when.Instant, cost int64) bool {
	return s.permits.free(now.Time(), 1) && s.opens(now, cost) <= now
}

// Holds reports whether a message that has a reservation still may. A debt or a new rule can void it.
func (s *Stake) Holds(now when.Instant, cost int64) bool {
	return s.permits.free(now.Time(), 0) && (s.fresh == nil || s.share.opens(Amount{1, cost}) <= now)
}

// Ask takes the costs of the message whose turn it is, and of cheaper ones. It returns which may go
// next, and when. What is lacking, the next Report asks for.
//
// Units are asked for only with a permit, or two workers could each hold what the other waits for.
func (s *Stake) Ask(now when.Instant, costs []int64) (which int, at when.Instant) {
	s.cheaper = append(s.cheaper[:0], costs[1:]...)
	if !s.saving && s.SpentUntil(slices.Min(costs)) > now && !s.share.Ask(now.Time(), costs[0]) || !s.permits.ask(now.Time(), 1) {
		return 0, when.Never
	}
	if at = s.opens(now, costs[0]); s.fresh == nil || s.share.Ask(now.Time(), costs[0]) {
		return 0, at
	}
	if at == when.Never && len(s.cheaper) > 0 && s.permits.ask(now.Time(), 2) && s.overtakes { // the first keeps a permit
		for i, cost := range s.cheaper {
			if at := s.opens(now, cost); at != when.Never {
				return i + 1, at
			}
		}
	}
	return 0, at
}

// Reserve sets aside what Ask has allowed, until Release.
func (s *Stake) Reserve(cost int64) {
	s.share.reserved = s.share.reserved.plus(Amount{1, cost})
	s.permits.use(1)
}

func (s *Stake) Release(cost int64) {
	s.share.reserved = s.share.reserved.minus(Amount{1, cost})
	s.permits.use(-1)
}

// Take spends a message that Fits or Holds has allowed.
func (s *Stake) Take(now when.Instant, cost int64) {
	if s.fresh != nil {
		s.share.Take(now.Time(), cost)
	}
	if s.pacer != nil {
		s.pacer.Take(now.Time())
	}
}

// Begin counts a call in flight, until End. It returns the units that its tenant is charged in turns.
func (s *Stake) Begin(taken Amount) int64 {
	s.permits.use(1)
	return fairUnits(s.share.cap, taken)
}

func (s *Stake) End() { s.permits.use(-1) }

// Reserved counts the messages that are set aside.
func (s *Stake) Reserved() int { return int(s.share.reserved.Messages) }

// InFlight counts the calls.
func (s *Stake) InFlight() int { return s.permits.used - s.Reserved() }

// Settle corrects what Take charged. An adaptive cap also learns from a delivery.
func (s *Stake) Settle(now when.Instant, settlement Settlement) {
	s.share.Settle(now.Time(), settlement)
	if s.pacer != nil && settlement.Ending == Delivered {
		s.rate.Add(now, settlement.Reserved.Messages)
		s.pacer.Delivered(now.Time(), now.Time().Sub(settlement.SentAt), s.rate.PerSecond(now))
	}
}

// PushedBack slows an adaptive cap down, once for all the calls that began at the old pace.
func (s *Stake) PushedBack(now, sentAt when.Instant) {
	if s.pacer != nil && sentAt.Time().After(s.pacer.cutAt) {
		s.pacer.PushedBack(now.Time(), s.rate.PerSecond(now))
	}
}

// Settled reports whether the worker may leave without the book missing a debt, a refund or a permit.
func (s *Stake) Settled() bool {
	return (s.fresh == nil || !s.share.Unsettled()) && s.permits.idle()
}

// Corrected reports whether the ledger has need of RefundFormat.
func (s *Stake) Corrected() bool { return s.share.Corrected() }

// ReportDue is when the next exchange should start: when.Never if there is nothing to tell or ask.
func (s *Stake) ReportDue(now when.Instant) when.Instant {
	switch {
	case (s.fresh == nil || s.share.Idle()) && s.permits.idle():
		return when.Never
	case s.waiting() && !s.waited:
		return s.reportedAt.Add(urgentExchange)
	case !s.share.Waiting() || s.share.Unsettled() || s.permits.short || s.SpentUntil(s.cheapest()) <= now:
		return s.reportedAt.Add(ExchangeEvery)
	case s.saving || s.share.Corrected() || !s.permits.idle() || s.reportedAt.Sub(s.spentAt) < recheckFor:
		return min(s.reportedAt.Add(recheckEvery), s.spentUntil)
	}
	return min(s.reportedAt.Add(longestSleep), s.spentUntil)
}

func (s *Stake) cheapest() int64 { return slices.Min(append(s.cheaper, s.share.need.Cost)) }

// Report returns the stake's own part of one. waiting counts the lanes that do; timeout bounds a call.
func (s *Stake) Report(now when.Instant, waiting int, timeout time.Duration) (r Report) {
	s.waited = s.waiting()
	if s.fresh != nil {
		r = s.share.Report()
	}
	if r.Waiting {
		r.Cheaper = slices.Clone(s.cheaper)
	}
	s.slack = min(s.slack+min(now.Sub(s.reportedAt), recheckEvery)/2, maxSlack)
	r.Permits, r.Slack, s.reportedAt = s.permits.report(waiting, timeout), s.slack, now
	return r
}

// Grant takes the book's answer to the last Report.
func (s *Stake) Grant(now when.Instant, r Report, g Grant) {
	s.permits.grant(s.reportedAt.Time(), r.Permits, g.Permits)
	if len(r.Cap) == 0 {
		return
	}
	s.share.Grant(now.Time(), r, g)
	if s.overtakes, s.slack = g.Overtakes, s.slack-g.Delay; !g.Blocked {
		s.slack = max(s.slack, 0)
	}
	if !r.Waiting {
		return
	}
	if s.spentUntil <= now {
		s.spentAt = now
	}
	if s.spentUntil, s.saving = 0, g.Saving; g.Wait > longWait && slices.Equal(r.Cap, s.share.cap) {
		s.refused, s.spentUntil = slices.Min(append(r.Cheaper, r.Step.Cost)), now.Add(g.Wait-r.Ahead)
	}
}
