package engine

import (
	"cmp"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// borrowed is a loan (lending.go) as the shard's new owner sees it. It counts as a call of its lane
// from the start. Once its message is at hand, that is put in flight without being sent.
type borrowed struct {
	store.Loan
	from store.WorkerID
	// item is set once the message is in flight.
	item *fifo.Item
}

// finishes reports whether a call that ended so has done with its message.
func finishes(e store.LoanEnding) bool { return e == store.LoanDelivered || e == store.LoanSkipped }

// borrow takes on the shard's loans. Those that have ended may have been stored by an owner in
// between. Then their message is gone, or else they are ignored.
func (sh *shard) borrow() {
	sh.borrowed = make(map[*lane][]*borrowed)
	for _, w := range sh.s.keeper.Workers() {
		for _, loan := range w.Status.Loans {
			l := sh.lanes[message.LaneOf(loan.Tenant, loan.Class)]
			if l == nil || loan.Ending != "" && !finishes(loan.Ending) {
				continue
			}
			if sh.borrowed[l] = append(sh.borrowed[l], &borrowed{Loan: loan, from: w.ID}); loan.Ending == "" {
				l.addCalls(1)
			}
		}
	}
	for _, list := range sh.borrowed {
		slices.SortStableFunc(list, func(a, b *borrowed) int { return cmp.Compare(a.Seq, b.Seq) })
	}
}

func (l *lane) loanOf(it *fifo.Item) *borrowed {
	for _, b := range l.shard.borrowed[l] {
		if b.Seq == it.Seq() {
			return b
		}
	}
	return nil
}

// borrows reports whether another worker is sending that message, or has.
func (l *lane) borrows(it *fifo.Item) bool { return len(l.shard.borrowed) > 0 && l.loanOf(it) != nil }

// hearOfLoans takes the endings from the last view. A loan that its worker no longer lists has an unknown one.
func (sh *shard) hearOfLoans() {
	if len(sh.borrowed) == 0 {
		return
	}
	type key struct {
		from store.WorkerID
		seq  int64
	}
	told := make(map[key]store.Loan)
	for _, w := range sh.s.keeper.Workers() {
		for _, loan := range w.Status.Loans {
			if k := (key{w.ID, loan.Seq}); loan.Shard == sh.number && (told[k].Seq == 0 || loan.Ending == "" || finishes(loan.Ending)) {
				told[k] = loan
			}
		}
	}
	for l, list := range sh.borrowed {
		for _, b := range list {
			if loan, listed := told[key{b.from, b.Seq}]; listed {
				l.update(b, loan)
			} else {
				l.update(b, store.Loan{Seq: b.Seq, Ending: store.LoanUnknown})
			}
		}
		l.closeLoans()
	}
}

// update keeps the first ending that a loan is given.
func (l *lane) update(b *borrowed, loan store.Loan) {
	if b.Ending == "" && loan.Ending != "" {
		b.Loan = loan
		l.addCalls(-1)
		l.touch()
	}
}

// takeOnLoans puts the borrowed messages in flight, past any earlier ones that the last owner had passed over.
func (l *lane) takeOnLoans() {
	if len(l.shard.borrowed[l]) == 0 {
		return
	}
	for _, b := range l.shard.borrowed[l] {
		if b.item == nil && (b.Ending == "" || finishes(b.Ending)) && !l.takeOn(b) {
			break
		}
	}
	l.closeLoans()
}

// takeOn reports whether the loan's message was at hand, or is known not to be there.
func (l *lane) takeOn(b *borrowed) bool {
	it, passed := l.queue.Reach(b.Seq, l.order())
	for it == nil && !passed && !l.queue.HasNear() {
		if l.refill(); !l.queue.HasNear() {
			break
		}
		it, passed = l.queue.Reach(b.Seq, l.order())
	}
	switch {
	case it == nil && !passed:
		return false
	case it != nil && it.Message() == nil:
		l.wantBodies(it)
		return false
	case passed || it.Message().Origin.ID().String() != b.ID:
		l.update(b, store.Loan{Ending: store.LoanUnknown})
		b.Ending = store.LoanUnknown // whatever it was, it is no waiting message's
	default:
		l.queue.Take(it, l.order())
		b.item = it
	}
	l.refill()
	l.wakeBy(l.s.now) // sweep may have stopped here
	return true
}

// closeLoans acts on those that have ended, and forgets those whose message is no longer there.
func (l *lane) closeLoans() {
	sh := l.shard
	sh.borrowed[l] = slices.DeleteFunc(sh.borrowed[l], func(b *borrowed) bool {
		head := l.queue.Head()
		gone := l.queue.Count().Len() == 0 || head != nil && head.Seq() > b.Seq
		switch {
		case b.item != nil && b.Ending != "":
			l.repay(b)
		case b.item != nil || !gone && (b.Ending == "" || finishes(b.Ending)):
			return false
		}
		l.update(b, store.Loan{Ending: store.LoanUnknown})
		l.touch()
		return true
	})
	if len(sh.borrowed[l]) == 0 {
		delete(sh.borrowed, l)
	}
}

// repay does for a loan what answered does for a call of this worker's.
func (l *lane) repay(b *borrowed) {
	items, done := []*fifo.Item{b.item}, 0
	if finishes(b.Ending) {
		done = 1
	}
	l.queue.Land(items, done)
	if ending, known := endings[b.Ending]; known {
		l.settleLimits(quota.Settlement{Ending: ending, SentAt: b.SentAt, Reserved: amountOf(items), Cost: b.Cost})
	}
	switch b.Ending {
	case store.LoanDelivered:
		l.row.gained.Add(store.Counters{Delivered: 1, Cost: b.Cost})
		l.endpoint.Pardon()
		l.finish(b.item)
	case store.LoanSkipped:
		l.row.gained.Dropped++
		l.finish(b.item)
	case store.LoanRefused, store.LoanUnsent:
		l.row.gained.Retried++
		l.queue.Postpone(b.item, fifo.Retry{Attempts: b.item.Attempts(), NotBefore: when.Of(b.NotBefore)})
	case store.LoanUnknown:
	}
}

// loans counts those that the shard has borrowed, and those of them whose message is in flight.
func (sh *shard) loans() (all, inFlight int) {
	for _, list := range sh.borrowed {
		for _, b := range list {
			if all++; b.item != nil {
				inFlight++
			}
		}
	}
	return all, inFlight
}
