package throttle_test

import (
	"math"
	"testing"
	"time"

	"github.com/weir/weir/throttle"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	day = 24 * time.Hour
)

// start is a Monday's midnight, UTC, so the usual windows begin at it.
var start = time.Date(2030, 1, 7, 0, 0, 0, 0, time.UTC)

var algorithms = []string{"token", "leaky", "fixed", "log", "sliding"}

func at(d time.Duration) time.Time { return start.Add(d) }

// failer is what testing.T, testing.B and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func want[T comparable](t failer, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s = %v, want %v", what, got, wanted)
	}
}

func parse(t failer, text string) throttle.Limits {
	t.Helper()
	limits, err := throttle.Parse(text)
	must(t, err)
	return limits
}

func limiter(t failer, text string) *throttle.Limiter {
	t.Helper()
	l, err := throttle.New(parse(t, text))
	must(t, err)
	return l
}

// offer returns how many of n messages of cost 1 pass at once.
func offer(l *throttle.Limiter, now time.Time, n int) int {
	passed := 0
	for passed < n && l.Take(now, 1) == 0 {
		passed++
	}
	return passed
}

// send passes n messages, each as early as it may, and returns when the last one did.
func send(t failer, l *throttle.Limiter, now time.Time, n int, cost int64) time.Time {
	t.Helper()
	for range n {
		if wait := l.Take(now, cost); wait > 0 {
			now = now.Add(wait)
			if again := l.Take(now, cost); again != 0 {
				t.Fatalf("%s: after the named wait of %v there is another of %v", l.Limits(), wait, again)
			}
		}
	}
	return now
}

func TestBurstRefills(t *testing.T) {
	l := limiter(t, "2/s burst=10")
	want(t, "passed at 0s", offer(l, at(0), 5), 5)
	want(t, "passed at 2s", offer(l, at(2*sec), 4), 4)
	want(t, "passed at 3s", offer(l, at(3*sec), 8), 7)
	want(t, "the last", send(t, l, at(3*sec), 1, 1), at(3500*ms))
}

func TestSlidingWindowWaitsOnlyForTheEstimateToFall(t *testing.T) {
	l := limiter(t, "50/min sliding")
	want(t, "passed last minute", offer(l, at(-30*sec), 42), 42)
	want(t, "passed this minute", offer(l, at(15*sec), 19), 18)
	want(t, "the next", send(t, l, at(15*sec), 1, 1), at(15_714_285_715))
}

func TestIdlenessEarnsOnlyTheBurst(t *testing.T) {
	l := limiter(t, "5/s burst=2")
	send(t, l, at(0), 1, 1)
	now := at(10 * sec)
	want(t, "passed at once", offer(l, now, 50), 2)
	for i := range 48 {
		now = send(t, l, now, 1, 1)
		want(t, "start", now, at(10*sec+time.Duration(i+1)*200*ms))
	}
}

func TestNoDriftOverAMillionSteps(t *testing.T) {
	for text, took := range map[string]time.Duration{
		"3/s burst=2":       333_333_333_333_334,
		"0.001/s burst=2":   1_000_000_000 * sec,
		"1000000/s burst=2": sec,
		"7000001/s burst=2": 142_857_123,
	} {
		l := limiter(t, text)
		want(t, text, send(t, l, start, 1_000_002, 1).Sub(start), took)
	}
}

func TestExtremeRatesAfterAYearIdle(t *testing.T) {
	for _, c := range []struct {
		limit string
		burst int
		wait  time.Duration
	}{{"5/day", 1, day / 5}, {"0.001/s", 1, 1000 * sec}, {"1000000/s", 1_000_000, time.Microsecond}} {
		l := limiter(t, c.limit)
		send(t, l, start, 1, 1)
		want(t, c.limit+" at once", offer(l, at(365*day), math.MaxInt), c.burst)
		want(t, c.limit+" wait", l.Wait(at(365*day), 1), c.wait)
	}
}

func TestHugeAmountsSaturate(t *testing.T) {
	for _, text := range []string{"1/3660day", "1/3660day leaky", "1000000000000000/ms", "1000000000000000/3660day leaky"} {
		l := limiter(t, text)
		want(t, text+" first", l.Take(start, math.MaxInt64), 0)
		l.Charge(start, 0, math.MaxInt64)
		for _, d := range []time.Duration{
			l.Wait(start, math.MaxInt64), l.Estimate(start, math.MaxInt64, math.MaxInt64),
			l.RecoveredAt().Sub(start), l.Limits()[0].Recovery(math.MaxInt64),
		} {
			if d < sec || d == throttle.Never {
				t.Errorf("%s: a debt of MaxInt64 gives %v", text, d)
			}
		}
	}
	for _, algorithm := range algorithms {
		l := limiter(t, "1/3660day "+algorithm+" + 9/s log")
		want(t, algorithm, l.Estimate(start, math.MaxInt64, math.MaxInt64), throttle.Never-1)
	}
}

func TestClockStepsBackThenForward(t *testing.T) {
	for _, algorithm := range algorithms {
		steady, stepped := limiter(t, "10/s "+algorithm), limiter(t, "10/s "+algorithm)
		now := send(t, steady, start, 25, 1)
		send(t, stepped, start, 25, 1)
		for _, offset := range []time.Duration{-time.Hour, 0, -time.Hour, -2 * time.Hour, 0} {
			got := send(t, stepped, now.Add(offset), 25, 1).Add(-offset)
			now = send(t, steady, now, 25, 1)
			want(t, algorithm+": true time of the last message", got, now)
		}
	}
}

func TestLongWaitStaysExactAfterAStepBack(t *testing.T) {
	l := limiter(t, "1/min")
	send(t, l, start, 1, 1)
	wait := l.Wait(at(-5*sec), 1)
	want(t, "wait", wait, 65*sec)
	want(t, "just before", l.Take(at(-5*sec+wait-1), 1), 1)
	want(t, "on time", l.Take(at(-5*sec+wait), 1), 0)
}

func TestSmallReorderingEarnsNothing(t *testing.T) {
	l := limiter(t, "10/s burst=1")
	send(t, l, start, 1, 1)
	for range 10 {
		want(t, "wait from 30ms earlier", l.Take(at(-30*ms), 1), 130*ms)
		want(t, "wait", l.Take(start, 1), 100*ms)
	}
}

func TestLargeCostGoesInItsTurn(t *testing.T) {
	l := limiter(t, "1/s burst=2")
	now := send(t, l, start, 4, 1)
	now = send(t, l, now, 1, 5)
	want(t, "a cost of 5 waits for a full bucket", now, at(4*sec))
	want(t, "the next waits for the debt", send(t, l, now, 1, 1), at(8*sec))
}

func TestCostAboveAWindowNeverPasses(t *testing.T) {
	for _, algorithm := range algorithms[2:] {
		l := limiter(t, "100/s + 5/s "+algorithm)
		want(t, algorithm, l.Take(start, 6), throttle.Never)
		want(t, "bucket untouched", l.Remaining(start, 0), 100)
		want(t, "a cost of COUNT", l.Take(start, 5), 0)
	}
}

func TestMessagesAndCostAreCountedApart(t *testing.T) {
	l := limiter(t, "2/min fixed messages + 1000/min fixed")
	want(t, "first", l.Take(start, 600), 0)
	want(t, "too costly", l.Take(start, 600), time.Minute)
	want(t, "second", l.Take(start, 100), 0)
	want(t, "too many", l.Take(start, 1), time.Minute)
	want(t, "cost left", l.Remaining(start, 1), 300)
}

func TestCostBelowOneCountsAsOne(t *testing.T) {
	l := limiter(t, "5/s")
	l.Take(start, 0)
	l.Take(start, -100)
	l.Charge(start, 0, -100)
	want(t, "remaining", l.Remaining(start, 0), 3)
}

func TestLeakyBucketMakesUpForLateTimers(t *testing.T) {
	l := limiter(t, "10000/s leaky")
	passed := 0
	for now, late := start, time.Duration(0); now.Before(at(10 * sec)); late = (late + 1700*time.Microsecond) % (5 * ms) {
		passed += offer(l, now, math.MaxInt)
		now = now.Add(l.Wait(now, 1) + late)
	}
	if passed < 98_000 || passed > 100_051 {
		t.Errorf("%d passed in 10s", passed)
	}
	want(t, "remaining after idling", l.Remaining(at(time.Hour), 0), 51)
}

func TestWindowsAreAlignedToUTC(t *testing.T) {
	kolkata := time.FixedZone("IST", 5*3600+1800)
	for text, wait := range map[string]time.Duration{"1/day fixed": 21 * time.Hour, "1/week fixed": 7*day - 3*time.Hour} {
		l, now := limiter(t, text), at(3*time.Hour).In(kolkata)
		l.Take(now, 1)
		want(t, text, l.Wait(now, 1), wait)
	}
}

func TestCharge(t *testing.T) {
	for algorithm, wait := range map[string]time.Duration{
		"token": 1100 * ms, "leaky": 1995 * ms, "fixed": sec, "log": sec, "sliding": 1550 * ms,
	} {
		l := limiter(t, "1000/s + 10/s "+algorithm)
		l.Charge(start, 1, 20)
		want(t, algorithm+" wait", l.Wait(start, 1), wait)
		want(t, "remaining", l.Remaining(start, 1), 0)
		want(t, "the other limit", l.Remaining(start, 0), 1000)
	}
}

func TestCapacityAndRecovery(t *testing.T) {
	for _, c := range []struct {
		limit          string
		cost, capacity int64
		recovery       time.Duration
	}{
		{"10000/day", 1, 1, 8640 * ms}, {"150/min", 1, 2, 800 * ms}, {"2/s burst=10", 1, 10, 5 * sec},
		{"2/s burst=10", 40, 10, 20 * sec}, {"2/s messages", 40, 2, sec}, {"10/s leaky", 3, 1, 305 * ms},
		{"7/h fixed", 1, 7, time.Hour}, {"7/h log", 1, 7, time.Hour}, {"7/h sliding", 1, 7, 2 * time.Hour},
	} {
		limit := parse(t, c.limit)[0]
		want(t, c.limit+" capacity", limit.Capacity(), c.capacity)
		want(t, c.limit+" recovery", limit.Recovery(c.cost), c.recovery)
	}
}

func TestUnusedAndUnlimitedHaveNothingToRecover(t *testing.T) {
	unused := limiter(t, "1/s")
	unused.Wait(start, 1)
	want(t, "unused", unused.RecoveredAt(), time.Time{})
	var unlimited throttle.Limiter
	want(t, "passed", offer(&unlimited, start, 1000), 1000)
	want(t, "estimate", unlimited.Estimate(start, 1e9, 1e9), 0)
	want(t, "unlimited", unlimited.RecoveredAt(), time.Time{})
}

func TestInvalidLimitsAreRefused(t *testing.T) {
	for _, limit := range []throttle.Limit{
		{}, {Count: 1}, {Count: -1, Period: sec}, {Count: 1, Period: -sec}, {Count: 1, Period: sec, Burst: -1},
		{Count: 1, Period: sec, Algorithm: 9}, {Count: 1, Period: sec, Algorithm: throttle.FixedWindow, Burst: 1},
	} {
		limits, l := throttle.Limits{limit}, limiter(t, "1/s")
		_, errNew := throttle.New(limits)
		_, errText := limits.MarshalText()
		_, errBucket := throttle.NewBucket(start, limit)
		_, errKeyed := throttle.NewKeyed[int](limits, 1)
		if errNew == nil || errText == nil || errBucket == nil || errKeyed == nil || l.SetLimits(start, limits) == nil {
			t.Errorf("%#v was accepted", limit)
		}
		want(t, "limits after a failed change", l.Limits().String(), "1/s")
	}
}

func TestDecisionsDoNotAllocate(t *testing.T) {
	l := limiter(t, "100/s + 100/s leaky + 50/s fixed + 50/s log + 50/s sliding")
	now := send(t, l, start, 200, 1)
	want(t, "allocations", testing.AllocsPerRun(1, func() {
		for range 1000 {
			now = now.Add(7 * ms)
			l.Take(now, 1)
			l.Estimate(now, 1000, 1000)
			l.Remaining(now, 3)
		}
	}), 0)
}

func TestEstimateUnderSeveralLimits(t *testing.T) {
	for _, text := range []string{
		"20/s + 10000/day fixed", "20/s + 10000/day log", "20/s + 10000/day sliding", "1/s + 2000/h fixed",
		"100/min fixed + 5000/day fixed", "500/min messages + 900/min", "10/s leaky + 300/min log",
	} {
		for _, now := range []time.Time{start, at(day - 100*sec), at(day / 3)} {
			l := limiter(t, text)
			estimate := l.Estimate(now, 15_000, 30_000)
			took := send(t, l, now, 15_000, 2).Sub(now)
			if (estimate - took).Abs() > took/33 {
				t.Errorf("%s from %v: estimated %v, took %v", text, now, estimate, took)
			}
		}
	}
}
