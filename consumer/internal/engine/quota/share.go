package quota

import (
	"time"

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

func (a Amount) of(limit throttle.Limit) int64 {
	if limit.Messages {
		return a.Messages
	}
	return a.Cost
}

// Share is one worker's side of the shared cap. It spends only what the ledger has granted.
// Amounts count up over the worker's session, so that an exchange can be repeated or lost.
type Share struct {
	spent, granted Amount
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
}

// Report is what a worker tells the ledger.
type Report struct {
	// Version orders the workers' ideas of Cap.
	Version int64
	Cap     throttle.Limits
	// Spent so far, and what the worker may go on to spend without a further grant.
	Spent, Keeps Amount
	// Want is how much it would like to have in hand, in steps of Step, one message.
	Want, Step Amount
	// Waiting says that a message is held up by the cap.
	Waiting bool
	// Served is how much a waiting tenant of weight 1 has had on this worker so far, and Weight
	// adds up the waiting tenants'.
	Served, Weight float64
}

// Ask asks whether a message of that cost may go. If not, the next Report asks the ledger for it.
func (s *Share) Ask(cost int64) bool {
	s.cost = cost
	if s.granted.covers(s.spent.plus(Amount{1, cost})) {
		return true
	}
	s.need = Amount{1, cost}
	return false
}

// Take spends what Ask allowed.
func (s *Share) Take(cost int64) {
	s.spent = s.spent.plus(Amount{1, cost})
	s.next = s.next.Add(s.spacing)
}

// Next is the earliest time for the next Take.
func (s *Share) Next() time.Time { return s.next }

// Waiting reports whether a message was refused since the last Report.
func (s *Share) Waiting() bool { return s.need != Amount{} }

// Idle reports whether the worker has nothing to settle, give back or ask for.
func (s *Share) Idle() bool { return !s.Waiting() && s.granted == s.spent && s.reported == s.spent }

// Report asks for a few times what was spent since the last exchange, and gives back the rest.
// A remainder too small for the waiting message goes back too, or workers could block each other.
func (s *Share) Report() Report {
	r := Report{Spent: s.spent, Waiting: s.Waiting(), Step: Amount{1, max(s.cost, 1)}}
	r.Want = s.spent.minus(s.reported).times(3)
	if r.Waiting {
		r.Step = s.need
		r.Want = r.Want.plus(s.need.times(4))
		// Spending little because little was granted says nothing about what the worker could spend.
		if earlier := s.need.times(s.wanted * 3 / 4); earlier.covers(r.Want) {
			r.Want = earlier
		}
		if !s.granted.covers(s.spent.plus(s.need)) {
			s.granted = s.spent
		}
	}
	s.granted = s.granted.atMost(s.spent.plus(r.Want))
	s.need, s.wanted = Amount{}, r.Want.Messages
	r.Keeps = s.granted
	return r
}

// Grant takes the ledger's answer to r.
func (s *Share) Grant(now time.Time, r Report, granted Amount) {
	s.reported, s.granted = r.Spent, granted
	s.next, s.spacing = now, 0
	if n := granted.Messages - s.spent.Messages; r.Waiting && n > 0 {
		s.spacing = ExchangeEvery * 7 / 10 / time.Duration(n)
	}
}

// ExchangeEvery is how often a worker that uses the cap settles with the ledger.
const ExchangeEvery = 100 * time.Millisecond
