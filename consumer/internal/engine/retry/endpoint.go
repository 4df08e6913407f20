package retry

import (
	"maps"
	"math"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

const (
	// lastingFailure is the number of backoffs from which even quick probes are suspect.
	lastingFailure = 4
	// openWindow is above any concurrency and batch size.
	openWindow = 1 << 20
	// Once that many refused messages wait, probes take a new one ever less often, since each stays
	// in memory. A fickle endpoint is given far fewer: its messages are probably good.
	manyRefused, manyRefusedByFickle = 64, 2
)

// Call names a call in flight. The calls that began before a backoff say nothing new after it.
type Call struct {
	wave                  int
	serial, accountSerial int64
}

// Saved is what the endpoint's next owner needs.
type Saved struct {
	// NotBefore is the end of the endpoint's wait.
	NotBefore when.Instant
}

// Failure is a time in which the endpoint has refused messages and taken none. The zero value is none.
type Failure struct {
	Since when.Instant
	// Status and Message, an ID, are those of the last refusal.
	Status  int
	Message string
}

// Endpoint is how the sink has been treating one lane.
type Endpoint struct {
	standing
	saved Saved
	calls int
	// window bounds the calls in flight, or the size of a batch. A failure closes it to one
	// probe, and each delivery opens it by one, so that a recovering sink meets no stampede.
	window int
	// backoffs counts the waits since the last delivery; wave, all of them.
	backoffs, wave      int
	sentAt, deliveredAt when.Instant
	// trouble is nil until the first refusal.
	trouble *trouble
}

type trouble struct {
	// refused has the waiting messages that were refused, by seq, and how often each has had to wait by itself.
	refused      map[int64]int
	failure      Failure
	slow         bool
	pausingUntil when.Instant
	// probeAfter is the seq after which the next probe is looked for; lap, the last message that was refused again.
	probeAfter, lap int64
	// accountCall is the account's number for the latest call that was a message's first refusal.
	accountCall int64
}

// note remembers a refusal. If the message has to wait by itself, it returns for which time, from 1.
func (t *trouble) note(seq int64, b blame) int {
	if b.unseen || b.final {
		return 0
	}
	if t.refused == nil {
		t.refused = make(map[int64]int)
	}
	waits, again := t.refused[seq]
	if again {
		t.lap = seq
	}
	if !b.message && !b.passed {
		t.refused[seq] = waits
		return 0
	}
	t.refused[seq] = waits + 1
	return waits + 1
}

// New continues from another owner's Save and Failure, or from their zero values.
func New(s Saved, f Failure) Endpoint {
	e := Endpoint{saved: s, window: openWindow}
	if f.Since != 0 {
		e.trouble, e.row = &trouble{failure: f}, 1 // a message was refused, and none delivered since
	}
	return e
}

func (e *Endpoint) Save() Saved             { return e.saved }
func (e *Endpoint) NotBefore() when.Instant { return e.saved.NotBefore }
func (e *Endpoint) Window() int             { return e.window }

// Failing reports whether the lane has backed off since its last delivery, and so sends only probes.
func (e *Endpoint) Failing() bool { return e.backoffs > 0 }

func (e *Endpoint) Failure() Failure {
	if e.trouble == nil {
		return Failure{}
	}
	return e.trouble.failure
}

// Calls counts those in flight, and SentAt is when the last began.
func (e *Endpoint) Calls() int           { return e.calls }
func (e *Endpoint) SentAt() when.Instant { return e.sentAt }

// Suspect reports whether the endpoint is failing slowly, or has been for a while.
func (e *Endpoint) Suspect() bool {
	return e.Failing() && (e.trouble.slow || e.backoffs >= lastingFailure)
}

// Proven reports whether the endpoint took a message within the last second.
func (e *Endpoint) Proven(now when.Instant) bool { return now.Sub(e.deliveredAt) < time.Second }

// ProbeAfter is the seq of the refused messages that the next call had better pass over, or 0.
// math.MaxInt64 asks for a message that has not been tried.
func (e *Endpoint) ProbeAfter() int64 {
	if !e.Failing() {
		return 0
	}
	return e.trouble.probeAfter
}

// Lap is the seq of the last message that was refused again. If there is no new message to probe
// with, the refused ones take turns from there.
func (e *Endpoint) Lap() int64 { return e.trouble.lap }

// Begin notes a call, also with the account that it counts for.
func (e *Endpoint) Begin(now when.Instant, a *Account) Call {
	e.calls, e.sentAt = e.calls+1, now
	return Call{wave: e.wave, serial: e.begin(), accountSerial: a.pass(now)}
}

// End ends a call. Delivered follows if it took any message, and then Refuse if it did not take all.
func (e *Endpoint) End() { e.calls-- }

// Delivered counts a call's deliveries. first is the seq of the first, which alone can have been refused before.
func (e *Endpoint) Delivered(now when.Instant, c Call, a *Account, first int64, count int) {
	var acquitted bool
	if t := e.trouble; t != nil {
		if _, acquitted = t.refused[first]; acquitted {
			// Those that were refused beside it are probably as good.
			maps.DeleteFunc(t.refused, func(_ int64, waits int) bool { return waits == 0 })
		}
		t.failure = Failure{}
	}
	e.delivered(c.serial, count, acquitted)
	a.take(now, c, count, acquitted)
	if e.deliveredAt = now; c.wave == e.wave {
		e.backoffs, e.window = 0, min(e.window+count, openWindow)
	}
}

// Finish forgets a message that no longer waits.
func (e *Endpoint) Finish(seq int64) {
	if e.trouble != nil {
		delete(e.trouble.refused, seq)
	}
}

// Pardon ends the Failure, and reports whether there was one. A next refusal begins another.
func (e *Endpoint) Pardon() (was bool) {
	if was = e.Failure().Since != 0; was {
		e.trouble.failure, e.trouble.pausingUntil = Failure{}, 0
	}
	return was
}

// Refusing reports whether the last answer was a refusal. No row keeps how many there were in a row.
func (e *Endpoint) Refusing() bool { return e.row > 0 }

// Wake ends the wait, since its cause may have gone. The lane still begins with one probe.
func (e *Endpoint) Wake() {
	e.Pardon()
	e.saved.NotBefore, e.backoffs = 0, 0
	e.wave++
}

// backOff makes the lane wait, and then probe with one message.
func (e *Endpoint) backOff(now when.Instant, c Call, r *Refusal) (backedOff, began bool) {
	if backedOff = c.wave == e.wave; backedOff {
		e.wave, e.backoffs, e.window = e.wave+1, e.backoffs+1, 1
		e.trouble.slow, e.trouble.probeAfter = r.Took >= time.Second, e.nextProbe(r)
	}
	if backedOff || r.RetryAfter > 0 {
		wait := r.pause(e.backoffs)
		if r.Account != nil && e.backoffs >= lastingFailure {
			wait += leastGrace // other lanes probe the account first, even those of a lower priority
		}
		e.saved.NotBefore = max(e.saved.NotBefore, now.Add(wait))
	}
	return backedOff, backedOff && e.backoffs == 1
}

// nextProbe chooses between a new message, which gets past bad ones, and one that was refused. Under
// a rate limit those must get their turn: a new message would take each unit that comes free.
func (e *Endpoint) nextProbe(r *Refusal) (after int64) {
	many := float64(manyRefused)
	if e.fickle() {
		many = manyRefusedByFickle
	}
	_, dice := math.Modf(r.Dice * 1024) // the same throw, but unrelated to the wait
	switch {
	case r.Kind == Unreached || e.fickle() && e.backoffs <= lastingFailure:
		return 0
	case dice*float64(len(e.trouble.refused)) < many:
		return math.MaxInt64
	}
	return e.trouble.lap
}
