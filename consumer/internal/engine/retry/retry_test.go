package retry

import (
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

const (
	ms    = time.Millisecond
	start = when.Instant(time.Hour)
)

// step is one call, from its beginning to its end. Times count from start.
type step struct {
	at        time.Duration
	delivered int
	refusal   *Refusal
	// What the message and the endpoint should be left with. A window of 0 is wide open.
	attempts         int
	dead             bool
	retryAt, waitsTo time.Duration
	window           int
}

func since(t when.Instant) time.Duration { return max(t.Sub(start), 0) }

func TestTimelines(t *testing.T) {
	failed := func(attempts int) *Refusal { return &Refusal{Attempts: attempts} }
	busy := func(after time.Duration) *Refusal { return &Refusal{Kind: Busy, RetryAfter: after} }
	for name, steps := range map[string][]step{
		"one bad message uses its own attempts, and its lane goes on": {
			{refusal: failed(0), attempts: 1, retryAt: time.Second},
			{at: time.Second, refusal: failed(1), attempts: 2, retryAt: 3 * time.Second},
			{at: 3 * time.Second, refusal: failed(2), attempts: 3, retryAt: 7 * time.Second},
			{at: 7 * time.Second, refusal: failed(8), attempts: 9, retryAt: 67 * time.Second},
			{at: 67 * time.Second, refusal: failed(9), attempts: 10, dead: true, retryAt: 127 * time.Second},
		},
		"three different messages are the endpoint's fault": {
			{refusal: failed(0), attempts: 1, retryAt: time.Second},
			{refusal: failed(0), attempts: 1, retryAt: time.Second},
			{refusal: failed(0), attempts: 1, retryAt: time.Second, waitsTo: 100 * ms, window: 1},
			{at: 100 * ms, refusal: failed(0), attempts: 1, retryAt: 1100 * ms, waitsTo: 300 * ms, window: 1},
		},
		"but not with a delivery between them": {
			{refusal: failed(0), attempts: 1, retryAt: time.Second},
			{refusal: failed(0), attempts: 1, retryAt: time.Second},
			{delivered: 1},
			{refusal: failed(0), attempts: 1, retryAt: time.Second},
		},
		"a time-out is the endpoint's at once": {
			{refusal: &Refusal{TimedOut: true}, attempts: 1, retryAt: time.Second, waitsTo: 100 * ms, window: 1},
		},
		"a busy endpoint uses no attempts, is probed ever less often, and widens gradually": {
			{refusal: busy(0), waitsTo: 100 * ms, window: 1},
			{refusal: busy(0), waitsTo: 200 * ms, window: 1},
			{refusal: busy(0), waitsTo: 400 * ms, window: 1},
			{refusal: busy(0), waitsTo: 800 * ms, window: 1},
			{refusal: busy(0), waitsTo: 1600 * ms, window: 1},
			{refusal: busy(0), waitsTo: 3200 * ms, window: 1},
			{refusal: busy(0), waitsTo: 5000 * ms, window: 1},
			{at: 5000 * ms, delivered: 1, waitsTo: 5000 * ms, window: 2},
			{at: 5000 * ms, delivered: 2, waitsTo: 5000 * ms, window: 4},
			{at: 6000 * ms, refusal: busy(0), waitsTo: 6100 * ms, window: 1},
		},
		"a stated wait is obeyed, within reason": {
			{refusal: busy(ms), waitsTo: 100 * ms, window: 1},
			{refusal: busy(time.Minute), waitsTo: time.Minute, window: 1},
			{refusal: busy(time.Second), waitsTo: time.Minute, window: 1},
			{refusal: busy(48 * time.Hour), waitsTo: time.Hour, window: 1},
		},
		"a rejection is the message's alone": {
			{refusal: &Refusal{Kind: Rejected}, attempts: 1, dead: true},
		},
		"a batch with an unknown culprit is narrowed, and blames none": {
			{refusal: &Refusal{Kind: Unclear, Attempts: 9}, attempts: 9, window: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := New(Saved{})
			for i, want := range steps {
				now := start.Add(want.at)
				call := e.Begin(now)
				e.End(now, call, want.delivered)
				got := step{at: want.at, delivered: want.delivered, refusal: want.refusal}
				if want.refusal != nil {
					want.refusal.MaxAttempts, want.refusal.Dice = 10, 0.5
					ruling := e.Refuse(now, call, *want.refusal)
					got.attempts, got.dead, got.retryAt = ruling.Attempts, ruling.Dead, since(ruling.RetryAt)
				}
				if got.waitsTo, got.window = since(e.NotBefore()), e.Window()%openWindow; got != want {
					t.Fatalf("step %d gives %+v; want %+v", i, got, want)
				}
			}
			if next := New(e.Save()); next.NotBefore() != e.NotBefore() || e.Calls() != 0 {
				t.Errorf("the next owner waits to %s, and %d calls are left", since(next.NotBefore()), e.Calls())
			}
		})
	}
}

func TestCallsFromBeforeABackoffNeitherLengthenNorEndIt(t *testing.T) {
	e := New(Saved{})
	calls := []Call{e.Begin(start), e.Begin(start), e.Begin(start)}
	for i, call := range calls[:2] {
		e.End(start, call, 0)
		if ruling := e.Refuse(start, call, Refusal{Kind: Busy, Dice: 0.5}); ruling.BackedOff != (i == 0) || ruling.Began != (i == 0) {
			t.Errorf("refusal %d gives %+v", i, ruling)
		}
	}
	e.End(start, calls[2], 1)
	if !e.Failing() || e.Window() != 1 || since(e.NotBefore()) != 100*ms {
		t.Errorf("the endpoint is %+v", e)
	}
}

func TestAnEndpointIsSuspectOnceItFailsSlowlyOrForLong(t *testing.T) {
	for took, want := range map[time.Duration]int{ms: 4, time.Second: 1} {
		e, refusals := New(Saved{}), 0
		for ; !e.Suspect() && refusals < 10; refusals++ {
			e.Refuse(start, e.Begin(start), Refusal{Kind: Busy, Took: took})
		}
		if refusals != want {
			t.Errorf("it took %d refusals of %s; want %d", refusals, took, want)
		}
	}
}

func TestWaitsAreSpreadByAQuarter(t *testing.T) {
	if least, most := backoff(firstRetry, lastRetry, 1, 0), backoff(firstRetry, lastRetry, 1, 1); least != 750*ms || most != 1250*ms {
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
