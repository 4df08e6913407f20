// Package retry decides whose a refusal is, and so what waits: the message, which uses an attempt;
// the endpoint, whose lane backs off and then probes; or the account, which holds every lane.
package retry

import (
	"cmp"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

const (
	// failingAfter is how many messages in a row must fail before it is their endpoint's fault.
	failingAfter = 3
	// fewRejections is how many presumed rejections in a row are believed.
	fewRejections = 5
	// A failing endpoint's wait between probes doubles from the first to the last of these.
	firstBackoff, lastBackoff = 100 * time.Millisecond, 5 * time.Second
	// So does a message's wait between attempts.
	firstRetry, lastRetry = time.Second, time.Minute
	maxRetryAfter         = time.Hour
	// pauseTakes is how long a lane that is to be paused waits for the rule that pauses it.
	pauseTakes = 5 * time.Second
)

// Kind is what the sink said of a message that it did not deliver.
type Kind uint8

// The kinds.
const (
	Failed    Kind = iota // nothing more
	Busy                  // it can take none now
	Unreached             // it never saw the message
	Gone                  // it wants no more messages
	Rejected              // it will never take this one
	Presumed              // a status that mostly means Rejected, and that an empty account gets too
	Panicked              // its code failed on this one
	Unclear               // some message of the batch is at fault, and it did not say which
)

// Refusal is the end of a call that did not deliver everything.
type Refusal struct {
	Kind Kind
	// Seq and ID name the message. Status is that of an HTTP answer, or 0.
	Seq    int64
	ID     string
	Status int
	// RetryAfter is the wait that the sink asked for, if any.
	RetryAfter time.Duration
	Took       time.Duration
	TimedOut   bool
	// Attempts is how many the message had used before.
	Attempts int
	// Account is set if a Busy answer is about all lanes.
	Account *Account
	Terms
	// Dice is a random number from 0 to 1, which spreads the waits.
	Dice float64
}

// StatedWait is the wait that the sink asked for, as far as it is obeyed.
func (r *Refusal) StatedWait() time.Duration { return min(r.RetryAfter, maxRetryAfter) }

// Terms are the part of a policy that retries follow. A duration of 0 is not set.
type Terms struct {
	MaxAttempts            int
	MaxBackoff, PauseAfter time.Duration
}

// Ruling is what follows from a Refusal.
type Ruling struct {
	// Attempts is how many the message has used now. It is Dead, or may go again from RetryAt.
	Attempts int
	Dead     bool
	RetryAt  when.Instant
	// BackedOff says that the endpoint has begun another wait; Began, that it was well until now.
	BackedOff, Began bool
	// Pause says that the lane is to be paused.
	Pause bool
}

// Refuse rules on the first message that a call did not deliver.
func (e *Endpoint) Refuse(now when.Instant, c Call, r Refusal) Ruling {
	ruling := Ruling{Attempts: r.Attempts}
	if r.Kind == Unclear {
		e.window = 1 // smaller batches find the message, and only that one uses attempts
		return ruling
	}
	r.RetryAfter = r.StatedWait()
	b := e.blame(c, &r)
	waits := e.trouble.note(r.Seq, b)
	if b.message {
		ruling.Attempts++
		ruling.Dead, waits = b.final || ruling.Attempts >= r.MaxAttempts, ruling.Attempts
	}
	if waits > 0 && !ruling.Dead {
		ruling.RetryAt = now.Add(max(r.wait(firstRetry, lastRetry, waits), r.RetryAfter))
	}
	if b.endpoint {
		ruling.BackedOff, ruling.Began = e.backOff(now, c, &r)
		if r.Account != nil {
			r.Account.refuse(now, c, &r)
		}
	}
	if b.passed && b.message || b.final {
		return ruling
	}
	t := e.trouble
	t.failure = Failure{Since: cmp.Or(t.failure.Since, now), Status: r.Status, Message: r.ID}
	if lasted := r.PauseAfter > 0 && now.Sub(t.failure.Since) >= r.PauseAfter; (lasted || r.Kind == Gone) && now >= t.pausingUntil {
		ruling.Pause, t.pausingUntil = true, now.Add(pauseTakes)
		e.saved.NotBefore = max(e.saved.NotBefore, t.pausingUntil)
	}
	return ruling
}

// blame says who bears a refusal. Both may: a message that fails uses an attempt, and still slows a lane that looks ill.
type blame struct {
	// message uses an attempt, or all of them if final. endpoint backs off.
	message, final, endpoint bool
	// passed says that the message was refused before, and later ones have been delivered.
	passed bool
	// unseen says that the refusal tells nothing of the message.
	unseen bool
}

func (e *Endpoint) blame(c Call, r *Refusal) (b blame) {
	if e.trouble == nil {
		e.trouble = new(trouble)
	}
	stated := r.RetryAfter > 0
	switch r.Kind {
	case Unreached, Gone:
		return blame{endpoint: true, unseen: true}
	case Rejected:
		return blame{message: true, final: true, endpoint: stated}
	}
	_, again := e.trouble.refused[r.Seq]
	evidence := &e.standing
	if again = again || r.Attempts > 1; !again { // or it was refused under another owner
		evidence.refused(c.serial)
		e.trouble.accountCall = max(e.trouble.accountCall, c.accountSerial)
	}
	if r.Account != nil {
		if evidence = &r.Account.standing; !again {
			evidence.refused(c.accountSerial)
		}
	}
	// An account that has seen no delivery since the lane's refusals knows no better than the lane.
	b.passed = again && evidence.row == 0 && (e.row == 0 || evidence.proved > e.trouble.accountCall)
	switch {
	case r.Kind == Busy:
		b.message = b.passed && evidence.trusted() && (r.Account == nil || !r.Account.closed())
		b.endpoint = !b.message
	case r.Kind == Presumed && e.row <= fewRejections:
		b.message, b.final, b.endpoint = true, true, stated
	default:
		waiting := len(e.trouble.refused)
		if !again {
			waiting++
		}
		b.message = r.Kind == Panicked || min(e.row, waiting) < failingAfter
		b.endpoint = !b.passed && (stated || r.TimedOut || e.Failing() || e.row >= failingAfter)
	}
	return b
}

// wait returns the nth wait, from 1, give or take a quarter. MaxBackoff takes the place of last.
func (r *Refusal) wait(first, last time.Duration, n int) time.Duration {
	wait := min(first<<min(n-1, 24), cmp.Or(r.MaxBackoff, last))
	wait = time.Duration(float64(wait) * (0.75 + r.Dice/2))
	if r.MaxBackoff > 0 {
		return min(wait, r.MaxBackoff)
	}
	return wait
}

// pause returns the wait that the sink asked for, or else the nth between probes.
func (r *Refusal) pause(n int) time.Duration {
	if r.RetryAfter > 0 {
		return max(r.RetryAfter, firstBackoff)
	}
	return r.wait(firstBackoff, lastBackoff, n)
}
