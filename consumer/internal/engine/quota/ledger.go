package quota

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

const (
	// RefundFormat is the pool's format from which the ledger remembers what a bucket needs for a
	// late refund. Before it, a bucket takes back only what it cannot have refilled.
	RefundFormat = 2
	// A worker that has not asked for this long is no longer left its part.
	askLifetime = 5 * ExchangeEvery
)

// ledger is the pool's side of a cap's limits: one limiter, and what each worker has in hand.
//
// What may be spent by any time never exceeds what the limiter could give at once at that time. It
// is charged after it was spent, or when its worker is gone. So the cap holds whenever the workers
// spend it. The limiter's own time stays at the latest send that it knows of, so that reports of
// later ones count from when those were made.
type ledger struct {
	version  int64
	limiter  *throttle.Limiter
	accounts []*account
}

type account struct {
	worker         store.WorkerID
	spent, granted Amount
	want, step     Amount
	waiting        bool
	askedAt        int64
	// turn orders the workers, lowest first. It rises with Report.Served.
	turn, served, weight float64
}

func (a *account) inHand() Amount { return a.granted.minus(a.spent) }

// Grant is the ledger's answer to a Report.
type Grant struct {
	// Total is what the worker may have spent, counted from the start of its session.
	Total Amount
	// Stages say how much of Total may have been spent from which time on. They are empty unless it has risen.
	Stages []Dated
	// Wait is the least time until a waiting message could be granted, if none was.
	Wait time.Duration
	// Blocked says that the message whose turn it is, on any worker, does not fit. Overtakes says that
	// Total has risen for cheaper ones, and Delay is what they take of the Report's Slack.
	Blocked, Overtakes bool
	Delay              time.Duration
	// Saving says that the Wait is long, and that a cheaper message could go before its end. The worker keeps its turn for recheckEvery.
	Saving bool
	// Permits is how many calls the worker may have in flight.
	Permits int
}

// exchange settles a worker's report, and answers it.
func (l *ledger) exchange(now time.Time, live []store.WorkerID, worker store.WorkerID, r Report) (grant Grant) {
	l.accounts = slices.DeleteFunc(l.accounts, func(a *account) bool {
		gone := !slices.Contains(live, a.worker)
		if gone {
			l.charge(now, Dated{now, a.inHand()})
		}
		return gone
	})
	own := l.settle(now, worker, r)
	until := l.horizon(now, r.Ahead)
	first, dealt := l.grant(now, until, own)
	refused := r.Waiting && !own.inHand().minus(r.Reserved).covers(r.Step)
	if grant.Blocked = first != nil; grant.Blocked && refused {
		grant = l.overtake(now, until, own, first, dealt, r)
	}
	if grant.Total = own.granted; own.granted != r.Keeps {
		grant.Stages = l.stages(now, until, own)
	}
	if refused && !grant.Overtakes {
		grant.Wait = l.limiter.Estimate(now, 1, slices.Min(append([]int64{r.Step.Cost}, r.Cheaper...)))
		if grant.Saving = grant.Wait > longWait && l.limiter.Estimate(now, 1, 1) < l.limiter.Estimate(now, 1, r.Step.Cost); grant.Saving {
			own.askedAt = now.Add(recheckEvery).UnixNano()
		}
	}
	return grant
}

func (l *ledger) charge(now time.Time, spent Dated) {
	for i, limit := range l.limiter.Limits() {
		l.limiter.ChargeAt(now, i, spent.At, spent.of(limit))
	}
}

// book charges what is new in a report, and then gives back its refunds.
func (l *ledger) book(now time.Time, fresh Amount, r Report) {
	for _, send := range latest(slices.Clone(r.Sends), fresh) {
		l.charge(now, send)
		fresh = fresh.minus(send.Amount)
	}
	if fresh.Messages > 0 || fresh.Cost > 0 {
		l.charge(now, Dated{now, fresh})
	}
	l.charge(now, Dated{At: now.Add(-askLifetime)}) // the limiter has to notice if the clock is set
	for _, refund := range r.Refunds {
		l.refund(now, refund)
	}
}

// refund looks for a log's entry from the first of the instants that a date stands for. A send that was
// reported before the last of them was charged earlier, and a later send's entry must not go in its place.
func (l *ledger) refund(now time.Time, r Refund) {
	for i, limit := range l.limiter.Limits() {
		at := r.At
		if limit.Algorithm == throttle.SlidingLog {
			at = at.Truncate(dateGrain)
		}
		l.limiter.Refund(now, i, at, r.from(limit))
	}
}

func (l *ledger) settle(now time.Time, worker store.WorkerID, r Report) *account {
	i := slices.IndexFunc(l.accounts, func(a *account) bool { return a.worker == worker })
	if i < 0 {
		i = len(l.accounts)
		l.accounts = append(l.accounts, &account{worker: worker, spent: r.Settled, served: r.Served})
	}
	a := l.accounts[i]
	l.book(now, r.Spent.minus(a.spent), r)
	a.spent, a.granted = r.Spent, r.Keeps
	// A worker that was not waiting saves up no turns.
	floor, contended := l.currentTurn(now, a)
	a.turn += r.Served - a.served
	if !contended {
		a.turn = floor
	} else if !a.waiting || !a.asking(now) {
		a.turn = max(a.turn, floor)
	}
	a.served, a.weight = r.Served, max(r.Weight, 1)
	a.want, a.step, a.waiting, a.askedAt = r.Want, r.Step, r.Waiting, now.UnixNano()
	return a
}

func (a *account) asking(now time.Time) bool {
	return time.Duration(now.UnixNano()-a.askedAt) < askLifetime
}

// currentTurn is the lowest turn among the other workers that wait, or else the highest of all.
func (l *ledger) currentTurn(now time.Time, except *account) (turn float64, contended bool) {
	lowest, highest := math.Inf(1), 0.0
	for _, a := range l.accounts {
		highest = max(highest, a.turn)
		if a != except && a.waiting && a.asking(now) {
			lowest = min(lowest, a.turn)
		}
	}
	if math.IsInf(lowest, 1) {
		return highest, false
	}
	return lowest, true
}

// grant deals out what is free by until to all who ask, in turn, and records own's part. The
// others' parts stay free until they come for them. It returns whose waiting message did not fit, if any.
func (l *ledger) grant(now, until time.Time, own *account) (first *account, dealt Amount) {
	room := l.room(until)
	hands := make([]Amount, len(l.accounts))
	for i, a := range l.accounts {
		hands[i] = a.inHand()
		dealt = dealt.plus(hands[i])
	}
	for {
		i := l.nextInTurn(now, hands)
		if i < 0 {
			return nil, dealt
		}
		a := l.accounts[i]
		// Large amounts are dealt in sixteenths, while those fit.
		more := a.step.times(max(a.want.Messages/16, 1))
		if !room.covers(dealt.plus(more)) {
			more = a.step.times(max(a.want.Messages/512, 1))
		}
		if !room.covers(dealt.plus(more)) {
			more = a.step
			// A cost above a bucket's burst goes alone, from a full bucket.
			if dealt != (Amount{}) || !a.waiting || !l.fitsAlone(until, more) {
				if a.waiting {
					return a, dealt
				}
				hands[i] = a.want
				continue
			}
		}
		hands[i], dealt = hands[i].plus(more), dealt.plus(more)
		if a == own {
			own.granted = own.granted.plus(more)
		}
	}
}

func (l *ledger) nextInTurn(now time.Time, hands []Amount) int {
	next, lowest := -1, math.Inf(1)
	for i, a := range l.accounts {
		turn := a.turn + float64(fairUnits(l.limiter.Limits(), hands[i]))/a.weight
		if a.asking(now) && hands[i].Messages < a.want.Messages && turn < lowest {
			next, lowest = i, turn
		}
	}
	return next
}

// fairUnits is what tenants share by weight under a cap: cost if any of its limits counts cost, else messages.
func fairUnits(limits throttle.Limits, a Amount) int64 {
	for _, limit := range limits {
		if !limit.Messages {
			return a.Cost
		}
	}
	return a.Messages
}

func openLedger(stored []byte, now time.Time, r Report) (*ledger, error) {
	if len(stored) == 0 {
		limiter, err := throttle.New(r.Cap)
		return &ledger{version: r.Version, limiter: limiter}, err
	}
	in := codec.Open(stored, store.LedgerFormat)
	l := &ledger{version: in.Int(), limiter: new(throttle.Limiter)}
	state := in.Bytes()
	for range in.Count() {
		a := &account{worker: store.WorkerID(in.Int()), waiting: in.Bool(), askedAt: in.Int()}
		for _, amount := range []*Amount{&a.spent, &a.granted, &a.want, &a.step} {
			*amount = Amount{in.Int(), in.Int()}
		}
		for _, f := range []*float64{&a.turn, &a.served, &a.weight} {
			*f = math.Float64frombits(in.Uint())
		}
		l.accounts = append(l.accounts, a)
	}
	if err := in.Close(); err != nil {
		return nil, err
	}
	if err := l.limiter.UnmarshalBinary(state); err != nil {
		return nil, err
	}
	if r.Version < l.version {
		return l, nil
	}
	l.version = r.Version
	return l, l.limiter.SetLimits(now, r.Cap)
}

func (l *ledger) marshal(format int) (_ []byte, err error) {
	var state []byte
	if format >= RefundFormat {
		state = l.limiter.MarshalRefundable()
	} else {
		state, err = l.limiter.MarshalBinary()
	}
	w := codec.Writer{store.LedgerFormat}
	w.Int(l.version)
	w.Bytes(state)
	w.Count(len(l.accounts))
	for _, a := range l.accounts {
		w.Int(int64(a.worker))
		w.Bool(a.waiting)
		w.Int(a.askedAt)
		for _, amount := range []Amount{a.spent, a.granted, a.want, a.step} {
			w.Int(amount.Messages)
			w.Int(amount.Cost)
		}
		for _, f := range []float64{a.turn, a.served, a.weight} {
			w.Uint(math.Float64bits(f))
		}
	}
	return w, err
}
