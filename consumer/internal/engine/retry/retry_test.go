package retry

import (
	"cmp"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

const (
	ms    = time.Millisecond
	start = when.Instant(time.Hour)
	fresh = math.MaxInt64
)

// step is one call with message seq, from its beginning to its end. Times count from start.
type step struct {
	at      time.Duration
	seq     int64
	refusal *Refusal
	// What the message and the endpoint should be left with. A window of 0 is wide open.
	attempts         int
	dead, pause      bool
	retryAt, waitsTo time.Duration
	window           int
	probeAfter       int64
}

func since(t when.Instant) time.Duration { return max(t.Sub(start), 0) }

// lane keeps what the engine would, for an endpoint.
type lane struct {
	Endpoint
	account  *Account
	attempts map[int64]int
}

func newLane(a *Account) *lane { return &lane{New(Saved{}, Failure{}), a, map[int64]int{}} }

func (l *lane) call(at time.Duration, seq int64, refusal *Refusal) Ruling {
	return l.end(at, l.Begin(start.Add(at), l.account), seq, refusal)
}

func (l *lane) end(at time.Duration, c Call, seq int64, refusal *Refusal) Ruling {
	if l.End(); refusal == nil {
		l.Delivered(start.Add(at), c, l.account, seq, 1)
		l.Finish(seq)
		return Ruling{}
	}
	r := *refusal
	r.Seq, r.Attempts, r.MaxAttempts, r.Dice = seq, cmp.Or(r.Attempts, l.attempts[seq]), cmp.Or(r.MaxAttempts, 10), 0.5
	ruling := l.Refuse(start.Add(at), c, r)
	if l.attempts[seq] = ruling.Attempts; ruling.Dead {
		l.Finish(seq)
	}
	return ruling
}

func TestTimelines(t *testing.T) {
	const s = time.Second
	failed, busy, presumed := &Refusal{}, &Refusal{Kind: Busy}, &Refusal{Kind: Presumed}
	asks := func(after time.Duration) *Refusal { return &Refusal{Kind: Busy, RetryAfter: after} }
	patient := &Refusal{Kind: Unreached, Terms: Terms{MaxBackoff: 300 * ms, PauseAfter: 2 * s}}
	for name, steps := range map[string][]step{
		"one failing message uses its own attempts, and its lane goes on": {
			{seq: 1, refusal: failed, attempts: 1, retryAt: s},
			{at: s, seq: 1, refusal: failed, attempts: 2, retryAt: 3 * s},
			{at: 7 * s, seq: 1, refusal: &Refusal{Attempts: 8}, attempts: 9, retryAt: 67 * s},
			{at: 67 * s, seq: 1, refusal: failed, attempts: 10, dead: true},
		},
		"three different messages are the endpoint's, and use no more attempts": {
			{seq: 1, refusal: failed, attempts: 1, retryAt: s},
			{seq: 2, refusal: failed, attempts: 1, retryAt: s},
			{seq: 3, refusal: failed, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{at: s, seq: 1, refusal: failed, attempts: 1, waitsTo: 1200 * ms, window: 1, probeAfter: fresh},
		},
		"but not with a delivery between them": {
			{seq: 1, refusal: failed, attempts: 1, retryAt: s},
			{seq: 2, refusal: failed, attempts: 1, retryAt: s},
			{seq: 3},
			{seq: 4, refusal: failed, attempts: 1, retryAt: s},
		},
		"a time-out slows the lane at once": {
			{seq: 1, refusal: &Refusal{TimedOut: true}, attempts: 1, retryAt: s, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
		},
		"a busy endpoint uses no attempts, is probed ever less often, and widens gradually": {
			{seq: 1, refusal: busy, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: busy, waitsTo: 200 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: busy, waitsTo: 400 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: busy, waitsTo: 800 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: busy, waitsTo: 1600 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: busy, waitsTo: 3200 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: busy, waitsTo: 5 * s, window: 1, probeAfter: fresh},
			{at: 5 * s, seq: 1, waitsTo: 5 * s, window: 2},
			{at: 5 * s, seq: 2, waitsTo: 5 * s, window: 3},
		},
		"a busy answer is the message's once a later one was delivered, and so is its stated wait": {
			{seq: 1, refusal: busy, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{at: 100 * ms, seq: 2, waitsTo: 100 * ms, window: 2},
			{at: 100 * ms, seq: 1, refusal: asks(time.Minute), attempts: 1, retryAt: 100*ms + time.Minute, waitsTo: 100 * ms, window: 2},
		},
		"but not while new messages are refused too, which makes the oldest the probe": {
			{seq: 1, refusal: busy, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{seq: 2, waitsTo: 100 * ms, window: 2},
			{seq: 3, refusal: busy, waitsTo: 100 * ms, window: 1},
			{seq: 1, refusal: busy, waitsTo: 200 * ms, window: 1},
		},
		"nor at an endpoint that has taken what it refused before, where the oldest message probes": {
			{seq: 1, refusal: busy, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{seq: 1, waitsTo: 100 * ms, window: 2},
			{seq: 2, refusal: busy, waitsTo: 100 * ms, window: 1},
			{seq: 3, waitsTo: 100 * ms, window: 2},
			{seq: 2, refusal: busy, retryAt: s, waitsTo: 100 * ms, window: 1},
		},
		"a message that the endpoint never saw is not blamed, and probes again": {
			{seq: 1, refusal: &Refusal{Kind: Unreached}, waitsTo: 100 * ms, window: 1},
			{seq: 2, waitsTo: 100 * ms, window: 2},
			{seq: 1, refusal: &Refusal{Kind: Unreached}, waitsTo: 100 * ms, window: 1},
		},
		"a stated wait is obeyed, within reason": {
			{seq: 1, refusal: asks(ms), waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{seq: 1, refusal: asks(time.Minute), waitsTo: time.Minute, window: 1, probeAfter: fresh},
			{seq: 1, refusal: asks(s), waitsTo: time.Minute, window: 1, probeAfter: fresh},
			{seq: 1, refusal: asks(48 * time.Hour), waitsTo: time.Hour, window: 1, probeAfter: fresh},
		},
		"on any refusal": {
			{seq: 1, refusal: &Refusal{RetryAfter: 9 * s}, attempts: 1, retryAt: 9 * s, waitsTo: 9 * s, window: 1, probeAfter: fresh},
			{at: 9 * s, seq: 2, refusal: &Refusal{Kind: Rejected, RetryAfter: s}, attempts: 1, dead: true, waitsTo: 10 * s, window: 1, probeAfter: fresh},
		},
		"a rejection is the message's alone": {
			{seq: 1, refusal: &Refusal{Kind: Rejected}, attempts: 1, dead: true},
		},
		"five presumed ones in a row are believed, and later ones only after a delivery": {
			{seq: 1, refusal: presumed, attempts: 1, dead: true},
			{seq: 2, refusal: presumed, attempts: 1, dead: true},
			{seq: 3, refusal: presumed, attempts: 1, dead: true},
			{seq: 4, refusal: presumed, attempts: 1, dead: true},
			{seq: 5, refusal: presumed, attempts: 1, dead: true},
			{seq: 6, refusal: presumed, attempts: 1, retryAt: s, waitsTo: 100 * ms, window: 1, probeAfter: fresh},
			{seq: 7, waitsTo: 100 * ms, window: 2},
			{at: s, seq: 6, refusal: presumed, attempts: 2, dead: true, waitsTo: 100 * ms, window: 2},
		},
		"a batch with an unknown culprit is narrowed, and blames none": {
			{seq: 1, refusal: &Refusal{Kind: Unclear, Attempts: 9}, attempts: 9, window: 1},
		},
		"a policy bounds the waits, and has a lasting failure paused, once": {
			{seq: 1, refusal: patient, waitsTo: 100 * ms, window: 1},
			{seq: 1, refusal: patient, waitsTo: 200 * ms, window: 1},
			{at: s, seq: 1, refusal: patient, waitsTo: 1300 * ms, window: 1},
			{at: 2 * s, seq: 1, refusal: patient, pause: true, waitsTo: 7 * s, window: 1},
			{at: 2 * s, seq: 1, refusal: patient, waitsTo: 7 * s, window: 1},
		},
		"an endpoint that is gone is paused at once": {
			{seq: 1, refusal: &Refusal{Kind: Gone}, pause: true, waitsTo: 5 * s, window: 1, probeAfter: fresh},
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLane(NewAccount(1))
			for i, want := range steps {
				ruling := l.call(want.at, want.seq, want.refusal)
				got := step{
					want.at, want.seq, want.refusal, ruling.Attempts, ruling.Dead, ruling.Pause,
					since(ruling.RetryAt), since(l.NotBefore()), l.Window() % openWindow, l.ProbeAfter(),
				}
				if got != want {
					t.Fatalf("step %d gives %+v; want %+v", i, got, want)
				}
			}
			if next := New(l.Save(), l.Failure()); next.NotBefore() != l.NotBefore() || next.Failure() != l.Failure() || l.Calls() != 0 {
				t.Errorf("the next owner waits to %s, and %d calls are left", since(next.NotBefore()), l.Calls())
			}
		})
	}
}

func TestCallsFromBeforeABackoffNeitherLengthenNorEndIt(t *testing.T) {
	l := newLane(NewAccount(1))
	calls := []Call{l.Begin(start, l.account), l.Begin(start, l.account), l.Begin(start, l.account)}
	for i, call := range calls[:2] {
		if ruling := l.end(0, call, int64(i+1), &Refusal{Kind: Busy}); ruling.BackedOff != (i == 0) || ruling.Began != (i == 0) {
			t.Errorf("refusal %d gives %+v", i, ruling)
		}
	}
	l.end(0, calls[2], 3, nil)
	if !l.Failing() || l.Window() != 1 || since(l.NotBefore()) != 100*ms {
		t.Errorf("the endpoint is %+v", l.Endpoint)
	}
}

func TestASlowDeliveryFromBeforeARefusalIsNoEvidenceAgainstIt(t *testing.T) {
	l := newLane(NewAccount(1))
	slow := l.Begin(start, l.account)
	l.call(0, 2, &Refusal{Kind: Busy})
	l.end(time.Second, slow, 1, nil)
	if ruling := l.call(time.Second, 2, &Refusal{Kind: Busy}); ruling.Attempts != 0 || !ruling.BackedOff {
		t.Errorf("the ruling is %+v", ruling)
	}
}

func TestAFailureLastsFromTheFirstRefusalToADeliveryOrAWake(t *testing.T) {
	for name, end := range map[string]func(*lane){"delivery": func(l *lane) { l.call(time.Hour, 1, nil) }, "wake": (*lane).Wake} {
		l := newLane(NewAccount(1))
		l.call(time.Second, 1, &Refusal{Kind: Busy, Status: 502, ID: "a"})
		l.call(time.Minute, 2, &Refusal{Kind: Busy, Status: 503, ID: "b", RetryAfter: time.Minute})
		if got := l.Failure(); got != (Failure{start.Add(time.Second), 503, "b"}) {
			t.Errorf("the failure is %+v", got)
		}
		if end(l); l.Failure() != (Failure{}) || l.Failing() || since(l.NotBefore()) > 0 && name == "wake" {
			t.Errorf("after a %s the endpoint is %+v", name, l.Endpoint)
		}
	}
}

func TestAnEndpointIsSuspectOnceItFailsSlowlyOrForLong(t *testing.T) {
	for took, want := range map[time.Duration]int{ms: 4, time.Second: 1} {
		l, refusals := newLane(NewAccount(1)), 0
		for ; !l.Suspect() && refusals < 10; refusals++ {
			l.call(0, 1, &Refusal{Kind: Busy, Took: took})
		}
		if refusals != want {
			t.Errorf("it took %d refusals of %s; want %d", refusals, took, want)
		}
	}
}

func TestWaitsAreSpreadByAQuarter(t *testing.T) {
	least, most := (&Refusal{}).wait(firstRetry, lastRetry, 1), (&Refusal{Dice: 1}).wait(firstRetry, lastRetry, 1)
	if least != 750*ms || most != 1250*ms {
		t.Errorf("a second becomes %s to %s", least, most)
	}
}

func TestTheSinkIsDownOnceThreeTenantsHaveFailedForTenSeconds(t *testing.T) {
	var o Outage
	for i, c := range []struct {
		at     time.Duration
		tenant string // none for a delivery
		down   time.Duration
	}{
		{0, "a", 0}, {0, "b", 0}, {20 * time.Second, "a", 0}, {20 * time.Second, "c", 20 * time.Second},
		{21 * time.Second, "", 0},
		{22 * time.Second, "a", 0}, {22 * time.Second, "b", 0}, {31 * time.Second, "c", 0}, {32 * time.Second, "a", 10 * time.Second},
	} {
		if c.tenant == "" {
			if !o.End() || o.End() {
				t.Errorf("step %d did not end the outage once", i)
			}
		} else if down := o.Failed(start.Add(c.at), c.tenant); down != c.down {
			t.Errorf("at step %d it is down for %s; want %s", i, down, c.down)
		}
	}
	if o.Abandoned(start.Add(3*time.Minute), 30*time.Second) || !o.Abandoned(start.Add(4*time.Minute), 30*time.Second) {
		t.Error("it should count as abandoned 150 s after the last probe")
	}
}

// The endpoint takes the first call after each wait. If that is always a new message, the old ones look bad.
func TestALimitOfOneCallAWaitBuriesNothing(t *testing.T) {
	l, limited := newLane(NewAccount(1)), &Refusal{Kind: Busy, RetryAfter: time.Second}
	var waiting []int64
	var last int64
	add := func() int64 { last++; waiting = append(waiting, last); return last }
	for at := time.Duration(0); at < 5*time.Minute; at += time.Second {
		probe := slices.IndexFunc(waiting, func(seq int64) bool { return seq > l.ProbeAfter() })
		if probe < 0 {
			probe = len(waiting)
			add()
		}
		l.call(at, waiting[probe], nil)
		waiting = slices.Delete(waiting, probe, probe+1)
		for i := 0; !l.Failing(); i++ {
			if i == len(waiting) {
				add()
			}
			if l.call(at, waiting[i], limited).Dead {
				t.Fatalf("message %d is a dead letter after %v", waiting[i], at)
			}
		}
	}
}
