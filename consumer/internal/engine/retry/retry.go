// Package retry decides whose fault a refusal is, and so what waits: the message, which uses an
// attempt, or the endpoint, whose lane backs off and then probes.
package retry

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

const (
	// failingAfter is how many messages in a row must fail before their endpoint counts as failing.
	failingAfter = 3
	// lastingFailure is the number of backoffs from which even quick probes are suspect.
	lastingFailure = 4
	// A failing endpoint's wait between probes doubles from the first to the last of these.
	firstBackoff, lastBackoff = 100 * time.Millisecond, 5 * time.Second
	// So does a message's wait between attempts.
	firstRetry, lastRetry = time.Second, time.Minute
	maxRetryAfter         = time.Hour
	// openWindow is above any concurrency and batch size.
	openWindow = 1 << 20
)

// Kind is what the sink said of a message that it did not deliver.
type Kind uint8

// The kinds.
const (
	Failed   Kind = iota // nothing more
	Busy                 // it can take none now
	Rejected             // it will never take this one
	Unclear              // some message of the batch is at fault, and it did not say which
)

// Refusal is the end of a call that did not deliver everything.
type Refusal struct {
	Kind Kind
	// RetryAfter is the wait that a Busy sink asked for, if any.
	RetryAfter time.Duration
	Took       time.Duration
	TimedOut   bool
	// Attempts is how many the message had used before, of MaxAttempts.
	Attempts, MaxAttempts int
	// Dice is a random number from 0 to 1, which spreads the waits.
	Dice float64
}

// Ruling is what follows from a Refusal.
type Ruling struct {
	// Attempts is how many the message has used now. It is Dead, or may go again from RetryAt.
	Attempts int
	Dead     bool
	RetryAt  when.Instant
	// BackedOff says that the endpoint has begun another wait; Began, that it was well until now.
	BackedOff, Began bool
}

// Call names a call in flight. The calls that began before a backoff say nothing new after it.
type Call struct{ wave int }

// Saved is what the endpoint's next owner needs.
type Saved struct {
	// NotBefore is the end of the endpoint's wait.
	NotBefore when.Instant
}

// Endpoint is how the sink has been treating one lane.
type Endpoint struct {
	saved Saved
	calls int
	// window bounds the calls in flight, or the size of a batch. A failure closes it to one
	// probe, and each delivery opens it by one, so that a recovering sink meets no stampede.
	window int
	// strikes counts the messages that have failed in a row; backoffs, the waits since the last delivery.
	strikes, backoffs   int
	failedSlowly        bool
	wave                int
	sentAt, deliveredAt when.Instant
}

// New continues from another owner's Save, or from the zero Saved.
func New(s Saved) Endpoint { return Endpoint{saved: s, window: openWindow} }

func (e *Endpoint) Save() Saved             { return e.saved }
func (e *Endpoint) NotBefore() when.Instant { return e.saved.NotBefore }
func (e *Endpoint) Window() int             { return e.window }
func (e *Endpoint) Failing() bool           { return e.backoffs > 0 }

// Calls counts those in flight, and SentAt is when the last began.
func (e *Endpoint) Calls() int           { return e.calls }
func (e *Endpoint) SentAt() when.Instant { return e.sentAt }

// Suspect reports whether the endpoint is failing slowly, or has been for a while.
func (e *Endpoint) Suspect() bool {
	return e.Failing() && (e.failedSlowly || e.backoffs >= lastingFailure)
}

// Proven reports whether the endpoint took a message within the last second.
func (e *Endpoint) Proven(now when.Instant) bool { return now.Sub(e.deliveredAt) < time.Second }

func (e *Endpoint) Begin(now when.Instant) Call {
	e.calls, e.sentAt = e.calls+1, now
	return Call{e.wave}
}

// End counts what a call delivered. If the sink refused the rest, Refuse follows.
func (e *Endpoint) End(now when.Instant, c Call, delivered int) {
	if e.calls--; delivered == 0 {
		return
	}
	if e.deliveredAt = now; c.wave == e.wave {
		e.strikes, e.backoffs = 0, 0
		e.window = min(e.window+delivered, openWindow)
	}
}

// Refuse rules on the first message that a call did not deliver.
func (e *Endpoint) Refuse(now when.Instant, c Call, r Refusal) Ruling {
	ruling := Ruling{Attempts: r.Attempts}
	switch r.Kind {
	case Unclear:
		e.window = 1 // smaller batches find the message, and only that one uses attempts
	case Busy:
		ruling.BackedOff, ruling.Began = e.backOff(now, c, r, min(r.RetryAfter, maxRetryAfter))
	case Rejected:
		ruling.Attempts, ruling.Dead = r.Attempts+1, true
	case Failed:
		// A few bad messages coming due together say nothing about the endpoint.
		if ruling.Attempts++; ruling.Attempts == 1 {
			e.strikes++
		}
		if e.Failing() || e.strikes >= failingAfter || r.TimedOut {
			ruling.BackedOff, ruling.Began = e.backOff(now, c, r, 0)
		}
		ruling.Dead = ruling.Attempts >= r.MaxAttempts
		ruling.RetryAt = now.Add(backoff(firstRetry, lastRetry, ruling.Attempts, r.Dice))
	}
	return ruling
}

// backOff makes the lane wait, and then probe with one message.
func (e *Endpoint) backOff(now when.Instant, c Call, r Refusal, asked time.Duration) (backedOff, began bool) {
	if asked > 0 {
		e.saved.NotBefore = max(e.saved.NotBefore, now.Add(max(asked, firstBackoff)))
	}
	if c.wave != e.wave {
		return false, false
	}
	e.wave++
	e.backoffs++
	e.window, e.failedSlowly = 1, r.Took >= time.Second
	if asked <= 0 {
		e.saved.NotBefore = max(e.saved.NotBefore, now.Add(backoff(firstBackoff, lastBackoff, e.backoffs, r.Dice)))
	}
	return true, e.backoffs == 1
}

// backoff returns the nth wait, from 1, give or take a quarter.
func backoff(first, last time.Duration, n int, dice float64) time.Duration {
	wait := min(first<<min(n-1, 20), last)
	return time.Duration(float64(wait) * (0.75 + dice/2))
}
