package quota

import (
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/throttle"
)

// Amount is a quantity of a cap, in both of the things that a limit can count.
type Amount struct{ Messages, Cost int64 }

func (a Amount) plus(b Amount) Amount  { return Amount{a.Messages + b.Messages, a.Cost + b.Cost} }
func (a Amount) minus(b Amount) Amount { return Amount{a.Messages - b.Messages, a.Cost - b.Cost} }
func (a Amount) times(n int64) Amount  { return Amount{a.Messages * n, a.Cost * n} }
func (a Amount) covers(b Amount) bool  { return a.Messages >= b.Messages && a.Cost >= b.Cost }

func (a Amount) atMost(b Amount) Amount {
	return Amount{min(a.Messages, b.Messages), min(a.Cost, b.Cost)}
}

func (a Amount) atLeast(b Amount) Amount {
	return Amount{max(a.Messages, b.Messages), max(a.Cost, b.Cost)}
}

func (a Amount) of(limit throttle.Limit) int64 {
	if limit.Messages {
		return a.Messages
	}
	return a.Cost
}

// Share is one worker's side of a cap's limits. It spends only what the ledger has granted.
// Amounts count up over the worker's session, so that an exchange can be repeated or lost.
type Share struct {
	spent, granted Amount
	// reserved is the part of granted that lanes have been promised.
	reserved Amount
	// stages say from when on how much of granted may have been spent.
	stages []Dated
	// reported is what the last confirmed exchange settled.
	reported Amount
	// need is the message that was refused since the last Report, if any.
	need Amount
	// wanted is how many messages the last Report asked for.
	wanted int64
	// cost is that of the last message seen.
	cost int64
	// A grant that tenants were waiting for is spent one message every spacing, from next.
	// Spent all at once, it would go to whoever has the most concurrency, whatever the weights.
	next    time.Time
	spacing time.Duration

	// cap is the limits. There have been some since capFrom.
	cap     throttle.Limits
	capFrom time.Time
	// sends are the parts of spent that are not yet reported.
	sends []Dated
	// refunds wait for the next Report. Each is reported once, and stays spent if that is lost.
	refunds []Refund
	// indebted says that spent has a debt in it that no Report has had.
	indebted bool
	// corrected says that a delivery has cost less than its estimate.
	corrected bool
}

// Dated is an amount that was spent in the instants up to At.
type Dated struct {
	At time.Time
	Amount
}

// dateGrain is how finely the ledger learns when something was spent.
const dateGrain = 4 * time.Millisecond

func dateOf(t time.Time) time.Time { return t.Truncate(dateGrain).Add(dateGrain - 1) }

// SetCap says what the limits are, if there are any. Without them, nothing stays in hand.
func (s *Share) SetCap(now time.Time, limits throttle.Limits) {
	if len(s.cap) == 0 {
		s.capFrom, s.granted, s.need = now, s.spent, Amount{}
	}
	s.cap = limits
}

// Report is what a worker tells the ledger.
type Report struct {
	// Class names the cap. The whole pool's has none.
	Class string
	// Version orders the workers' ideas of Cap.
	Version int64
	Cap     throttle.Limits
	// Spent so far, and what the worker may go on to spend without a further grant.
	Spent, Keeps Amount
	// Settled is the part of Spent that a ledger is known to have had. Reserved is the part of Keeps that is promised.
	Settled, Reserved Amount
	// Sends are the latest parts of Spent, oldest first.
	Sends   []Dated
	Refunds []Refund
	// Ahead is how long it may be until the worker has its next Grant.
	Ahead time.Duration
	// Format is the pool's.
	Format int
	// Want is how much it would like to have in hand, in steps of Step, one message.
	Want, Step Amount
	// Waiting says that a message is held up by the cap.
	Waiting bool
	// Cheaper are the costs of messages that could overtake it. Slack is by how much they may delay any costlier one.
	Cheaper []int64
	Slack   time.Duration
	Permits PermitReport
	// Served is how much a waiting tenant of weight 1 has had on this worker so far, and Weight
	// adds up those of the tenants that wait or have calls in flight.
	Served, Weight float64
}

// Ask reports whether the units for a message of that cost are free. If not, the next Report asks the ledger for them.
func (s *Share) Ask(now time.Time, cost int64) bool {
	s.cost = cost
	if s.opens(s.reserved.plus(Amount{1, cost})) <= when.Of(now) {
		return true
	}
	s.need = Amount{1, cost}
	return false
}

// Take spends what Ask allowed.
func (s *Share) Take(now time.Time, cost int64) {
	s.spend(now, Amount{1, cost})
	s.cost, s.next = cost, s.next.Add(s.spacing)
}

func (s *Share) spend(now time.Time, a Amount) {
	s.spent = s.spent.plus(a)
	if at, last := dateOf(now), len(s.sends)-1; last >= 0 && s.sends[last].At.Equal(at) {
		s.sends[last].Amount = s.sends[last].plus(a)
	} else {
		s.sends = append(s.sends, Dated{at, a})
	}
}

// opens returns when that much more is free: when.Never if it is not granted.
func (s *Share) opens(more Amount) when.Instant {
	need := s.spent.plus(more)
	if i := slices.IndexFunc(s.stages, func(stage Dated) bool { return stage.covers(need) }); i >= 0 && s.granted.covers(need) {
		return when.Of(s.stages[i].At)
	}
	return when.Never
}

// Waiting reports whether a message was refused since the last Report.
func (s *Share) Waiting() bool { return s.need != Amount{} }

// Idle reports whether the worker has nothing to settle, give back or ask for.
func (s *Share) Idle() bool {
	return !s.Waiting() && s.granted == s.spent && s.reported == s.spent && len(s.refunds) == 0
}

// Report asks for a few times what was spent since the last exchange, and gives back the rest.
// A remainder too small for the waiting message goes back too, or workers could block each other.
func (s *Share) Report() Report {
	r := Report{Cap: s.cap, Spent: s.spent, Sends: slices.Clone(s.sends), Refunds: s.refunds, Waiting: s.Waiting(), Step: Amount{1, max(s.cost, 1)}}
	r.Settled, r.Reserved = s.reported, s.reserved
	s.refunds, s.indebted = nil, false
	s.granted.Cost = max(s.granted.Cost, s.spent.Cost) // a debt needs no grant
	r.Want = s.spent.minus(s.reported).times(3)
	if r.Waiting {
		r.Step = s.need
		r.Want = r.Want.plus(s.need.times(4))
		// Spending little because little was granted says nothing about what the worker could spend.
		if earlier := s.need.times(s.wanted * 3 / 4); earlier.covers(r.Want) {
			r.Want = earlier
		}
		if promised := s.spent.plus(s.reserved); !s.granted.covers(promised.plus(s.need)) {
			s.granted = s.granted.atMost(promised)
		}
	}
	s.need, s.wanted = Amount{}, r.Want.Messages
	r.Want = r.Want.plus(s.reserved)
	s.granted = s.granted.atMost(s.spent.plus(r.Want))
	r.Keeps = s.granted
	for i := range s.stages {
		s.stages[i].Amount = s.stages[i].atMost(s.granted)
	}
	return r
}

// Grant takes the ledger's answer to r.
func (s *Share) Grant(now time.Time, r Report, g Grant) {
	s.reported, s.granted, s.stages = r.Spent, g.Total, merged(now, append(s.stages, g.Stages...))
	s.sends = latest(s.sends, s.spent.minus(s.reported))
	s.next, s.spacing = now, 0
	if n := s.granted.Messages - s.spent.Messages - s.reserved.Messages; r.Waiting && n > 0 {
		s.spacing = ExchangeEvery * 7 / 10 / time.Duration(n)
	}
}

// latest cuts sends down to their last part, of at most that amount.
func latest(sends []Dated, amount Amount) []Dated {
	i := len(sends)
	for ; i > 0 && (amount.Messages > 0 || amount.Cost > 0); i-- {
		part := &sends[i-1].Amount
		*part = part.atMost(amount)
		amount = amount.minus(*part)
	}
	return sends[i:]
}

// ExchangeEvery is how often a worker that uses the cap settles with the ledger.
const ExchangeEvery = 100 * time.Millisecond
