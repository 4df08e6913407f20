package retry

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const (
	// A probe that is not refused in twice the time that the last refusal took, or in leastGrace,
	// counts as taken. Its answer may take minutes.
	leastGrace = 250 * time.Millisecond
	// newsTakes is how long it takes one worker to hear from another.
	newsTakes = 500 * time.Millisecond
	// yieldEvery is after how many waits in a row the other workers probe first.
	yieldEvery = 8
)

// Account is the wait that all lanes of all workers share, when a busy answer is about all of them.
// Each worker has one, and they keep each other up to date through their commits.
type Account struct {
	standing
	id   store.WorkerID
	news store.Busy
	// place is how many workers may probe before this one, and others how many there are beside it.
	place, others int
	// closedAfter is the last call that began before the wait did.
	closedAfter int64
	// probedAt is set while this worker's probe is in flight.
	probedAt when.Instant
	// heldUntil and toldAt are the NotBefore and the time of the news at the last Watch.
	heldUntil when.Instant
	toldAt    time.Time

	// The pool's account has those of the classes that have been busy. Their calls count for both.
	pool    *Account
	classes map[string]*Account
}

// NewAccount returns that worker's side of an account that is open.
func NewAccount(id store.WorkerID) *Account { return &Account{id: id} }

func (a *Account) closed() bool         { return !a.news.Until.IsZero() }
func (a *Account) grace() time.Duration { return max(2*a.news.Took, leastGrace) }

// NotBefore is when the worker's next call may begin. Whoever was refused last probes first. The
// others follow one by one, in case it has nothing to send. Now and then it goes last, in case
// it has only a message that is always refused.
func (a *Account) NotBefore() when.Instant {
	if a.pool != nil {
		return max(a.notBefore(), a.pool.notBefore())
	}
	return a.notBefore()
}

func (a *Account) notBefore() when.Instant {
	switch {
	case !a.closed():
		return 0
	case a.probedAt != 0:
		return a.probedAt.Add(a.grace())
	case a.news.By == a.id && a.others > 0 && a.news.Waits > 0 && a.news.Waits%yieldEvery == 0:
		return when.Of(a.news.Until).Add(time.Duration(a.others+2) * (a.grace() + newsTakes))
	case a.news.By == a.id:
		return when.Of(a.news.Until)
	}
	return when.Of(a.news.Until).Add(time.Duration(a.place+1) * (a.grace() + newsTakes))
}

// News is what the other workers should hear.
func (a *Account) News(now when.Instant) store.Holds {
	return store.Holds{Busy: a.news, ClassBusy: a.classNews(now)}
}

// Watch reports whether, since its last call, a wait has become shorter, and whether this worker has made news.
func (a *Account) Watch(now when.Instant) (shortened, news bool) {
	until := a.notBefore()
	shortened, news = until < a.heldUntil && a.heldUntil > now, a.news.By == a.id && !a.news.At.Equal(a.toldAt)
	a.heldUntil, a.toldAt = until, a.news.At
	for _, class := range a.classes {
		classShortened, classNews := class.Watch(now)
		shortened, news = shortened || classShortened, news || classNews
	}
	return shortened, news
}

// Hear takes the workers' news.
func (a *Account) Hear(workers []store.WorkerRow) {
	for i := range workers {
		if workers[i].ID == a.id {
			a.place, a.others = i, len(workers)-1
		}
		a.Inherit(workers[i].Status.Holds)
	}
	for _, class := range a.classes {
		class.place, class.others = a.place, a.others
	}
}

// Inherit takes the news of one worker, which may have left.
func (a *Account) Inherit(h store.Holds) {
	a.hear(h.Busy)
	for name, heard := range h.ClassBusy {
		if class := a.Class(name); class != nil {
			class.hear(heard)
		}
	}
}

// Bequeath returns the news if any wait has yet to end, and else nil.
func (a *Account) Bequeath(now when.Instant) *store.Holds {
	h := a.News(now)
	until := h.Busy.Until
	for _, class := range h.ClassBusy {
		until = later(until, class.Until)
	}
	if !until.After(now.Time()) {
		return nil
	}
	return &h
}

// hear lets the latest news hold, but nobody shortens another's wait.
func (a *Account) hear(heard store.Busy) {
	if !heard.Until.IsZero() && a.closed() && heard.Until.After(a.news.Until) && heard.Until.After(a.news.At) {
		a.news.Until, a.probedAt = heard.Until, 0
	}
	if !heard.At.After(a.news.At) {
		return
	}
	if heard.Until.IsZero() && a.news.By == a.id && a.news.Until.After(heard.At) {
		a.news.At = heard.At.Add(time.Microsecond) // it had not heard of this wait, and must
		return
	}
	if !heard.Until.IsZero() {
		heard.Until, a.closedAfter = later(heard.Until, a.news.Until), a.begun
	}
	a.news, a.probedAt = heard, 0
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// pass numbers a call that begins.
func (a *Account) pass(now when.Instant) int64 {
	switch {
	case a.probedAt != 0:
		a.open(now, a.news.Waits)
	case a.closed():
		a.probedAt = now
	}
	if a.pool != nil {
		a.begun = a.pool.pass(now)
		return a.begun
	}
	return a.begin()
}

func (a *Account) open(now when.Instant, waits int) {
	a.news, a.probedAt = store.Busy{By: a.id, At: now.Time(), Waits: waits}, 0
}

func (a *Account) take(now when.Instant, c Call, count int, acquitted bool) {
	if a.pool != nil {
		a.pool.take(now, c, count, acquitted)
	}
	if a.delivered(c.accountSerial, count, acquitted); a.news.Waits > 0 && c.accountSerial > a.closedAfter {
		a.open(now, 0)
	}
}

func (a *Account) refuse(now when.Instant, c Call, r *Refusal) {
	waits := a.news.Waits
	if c.accountSerial > a.closedAfter {
		waits++
	} else if r.RetryAfter <= 0 {
		return
	}
	until := later(a.news.Until, now.Add(r.pause(waits)).Time())
	a.news = store.Busy{By: a.id, At: now.Time(), Until: until, Waits: max(waits, 1), Took: r.Took}
	a.closedAfter, a.probedAt = a.begun, 0
}
