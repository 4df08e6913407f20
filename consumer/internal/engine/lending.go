package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/store"
)

// A hand-over does not wait for slow calls. The old owner releases the shard with those messages
// not done, and lists the calls in its status as loans. It finishes them, and adds how each ended.
// The new owner (borrowing.go) counts them as its own calls until then, and stores the endings.

// lendAfter is how long a hand-over waits for calls. Workers that are stopped together have heard of each other by then.
const lendAfter = 500 * time.Millisecond

// lending is the loans of one shard, by seq.
type lending struct {
	loans map[int64]*loan
	// released says that the store has the shard's last changes.
	released bool
}

type loan struct {
	store.Loan
	// receipt is the number of the last receipt that has to be stored before the ending is told.
	receipt int64
}

// mayLend reports whether a draining shard can be released with calls in flight. A batch is quick, and is waited for.
func (sh *shard) mayLend() bool {
	s := sh.s
	return s.now >= sh.drainFrom.Add(lendAfter) && s.now < sh.drainBy() && !s.io.Batches() && !sh.refused() &&
		s.keeper.HasSuccessor(store.SecondFormat)
}

// lend is part of the shard's last changes.
func (sh *shard) lend() {
	sh.lent.loans = make(map[int64]*loan, sh.calls)
	for _, l := range sh.lanes {
		for _, it := range l.queue.Sending() {
			if !l.borrows(it) {
				sh.lent.loans[it.Seq()] = &loan{Loan: store.Loan{
					Shard: sh.number, Tenant: l.tenant, Class: l.class, Seq: it.Seq(), ID: it.Message().Origin.ID().String(),
				}}
			}
		}
	}
	sh.s.lenders = append(sh.s.lenders, sh)
}

// endLoan stands in for answered. A refusal uses no attempt, since only the owner can tell whose it is.
func (l *lane) endLoan(c *call, out *errand.Outcome) {
	s, it := l.s, c.items[0]
	loan := l.shard.lent.loans[it.Seq()]
	if loan == nil {
		return
	}
	r, outcome := receipt.Receipt{Outcome: receipt.Busy}, ""
	switch {
	case out.Err == nil:
		if loan.Ending, loan.Cost = store.LoanDelivered, it.Cost(); out.Answer.Settled {
			loan.Cost = max(out.Answer.Cost, 0)
		}
		r, outcome = receipt.Receipt{Outcome: receipt.Delivered, Cost: loan.Cost}, "delivered"
	case errors.Is(out.Err, errand.ErrNotSent):
		loan.Ending = store.LoanUnknown
	case errors.Is(out.Err, delivery.ErrSkip):
		loan.Ending, r.Outcome, outcome = store.LoanSkipped, receipt.Skipped, "skipped"
	default:
		refusal, name := l.refusalOf(c, out)
		loan.Ending, loan.NotBefore, outcome = store.LoanRefused, s.now.Add(refusal.StatedWait()).Time(), name
	}
	if out.Err != nil && out.Answer.Unsent && loan.Ending != store.LoanSkipped {
		loan.Ending = store.LoanUnsent
	}
	if ending, known := endings[loan.Ending]; known {
		l.settle(c, c.items, ending, loan.Cost) // for the caps' sake: the lane's limits have gone with the shard
	}
	if outcome != "" {
		s.cfg.Observer.Sent(outcome, out.Took)
	}
	if s.keepsReceipts() && (outcome != "" || !out.Answer.Unsent) {
		l.leaveReceiptOf(c, 0, out, r)
	}
	loan.SentAt, loan.receipt, s.commits.urgent = c.at.Time(), s.receipts.made, true
}

// endings says how the limits see the end of a loan.
var endings = map[store.LoanEnding]quota.Ending{
	store.LoanDelivered: quota.Delivered, store.LoanRefused: quota.Refused, store.LoanSkipped: quota.Unsent, store.LoanUnsent: quota.Unsent,
}

// loans lists them for the worker's status.
func (s *session) loans() (loans []store.Loan) {
	for _, sh := range s.lenders {
		for _, loan := range sh.lent.loans {
			if loans = append(loans, loan.Loan); loan.receipt > s.receipts.stored {
				loans[len(loans)-1].Ending = ""
			}
		}
	}
	return loans
}

// forgetLoans drops those whose endings the view shows as stored.
func (s *session) forgetLoans(view store.View) {
	s.lenders = slices.DeleteFunc(s.lenders, func(sh *shard) bool {
		over := sh.lent.released && sh.calls == 0 && view.Shards[sh.number].Loans == 0
		if over {
			sh.io.EndSends()
		}
		return over
	})
}

// awaitsEndings reports whether the calls that this worker lent with that shard have all ended, and no owner has stored how.
func (s *session) awaitsEndings(number int) bool {
	return slices.ContainsFunc(s.lenders, func(sh *shard) bool { return sh.number == number && sh.lent.released && sh.calls == 0 })
}

// reclaim lists the shards that a stopping worker takes back, because the worker that was to have them has stopped too.
// It keeps them until it has stored the endings itself, and sends nothing.
func (s *session) reclaim() (leases []int) {
	for _, sh := range s.lenders {
		free := s.keeper.Owner(sh.number) == 0 && !slices.Contains(leases, sh.number)
		if free && s.leaving() && s.awaitsEndings(sh.number) && !s.keeper.HasSuccessor(store.SecondFormat) {
			leases = append(leases, sh.number)
		}
	}
	return leases
}

// watchLoans cuts off those that outlast a stopping worker's drain time-out, and then gives up telling of them.
func (s *session) watchLoans() {
	if cutAt := s.tenure.leaveBy.Add(-leaveGrace); len(s.lenders) > 0 && s.leaving() && s.await(cutAt) {
		for _, sh := range s.lenders {
			sh.io.EndSends()
		}
		if s.await(cutAt.Add(cutGrace)) {
			s.lenders = nil
		}
	}
}
