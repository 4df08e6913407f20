package throttle_test

import (
	"flag"
	"math/big"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/throttle"
)

// TestMain fixes the seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var anyLimit = rapid.Custom(func(t *rapid.T) throttle.Limit {
	l := throttle.Limit{
		Count:     rapid.Int64Range(1, 60).Draw(t, "count"),
		Period:    rapid.SampledFrom([]time.Duration{7 * ms, 100 * ms, sec, 1_234_567_891, time.Minute}).Draw(t, "period"),
		Algorithm: throttle.Algorithm(rapid.IntRange(0, 4).Draw(t, "algorithm")),
		Messages:  rapid.IntRange(0, 4).Draw(t, "messages") == 4,
	}
	if l.Algorithm == throttle.TokenBucket {
		l.Burst = rapid.Int64Range(0, 20).Draw(t, "burst")
	}
	return l
})

func drawLimiter(t *rapid.T, most int) *throttle.Limiter {
	l, err := throttle.New(rapid.SliceOfN(anyLimit, 1, most).Draw(t, "limits"))
	must(t, err)
	return l
}

func drawGap(t *rapid.T, l *throttle.Limiter) time.Duration {
	return time.Duration(rapid.Int64Range(0, 2*int64(l.Limits()[0].Period)).Draw(t, "gap"))
}

// drawUse spends from l at random, and returns a time at or after the last Take.
func drawUse(t *rapid.T, l *throttle.Limiter, now time.Time) time.Time {
	for range rapid.IntRange(0, 40).Draw(t, "takes") {
		l.Take(now, rapid.Int64Range(1, 8).Draw(t, "cost"))
		now = now.Add(drawGap(t, l) / 8)
	}
	return now
}

type sent struct{ at, cost int64 }

// allowed is the oracle: whether the last of history is within the bound of l, judged from the
// whole history by the algorithm's definition. Sums are scaled by the period to stay whole.
func allowed(l throttle.Limit, history []sent) bool {
	last, period := history[len(history)-1], int64(l.Period)
	units := func(s sent) int64 {
		if l.Messages {
			return 1
		}
		return s.cost
	}
	var sum, weighted int64
	for i := len(history) - 1; i >= 0; i-- {
		s := history[i]
		span, windowsAgo := last.at-s.at, last.at/period-s.at/period
		sum += units(s)
		switch {
		case l.Algorithm == throttle.TokenBucket:
			if (sum-max(l.Capacity(), units(last)))*period > l.Count*span {
				return false
			}
		case l.Algorithm == throttle.LeakyBucket:
			if (sum-units(last))*period > l.Count*(span+int64(5*ms)) {
				return false
			}
		case l.Algorithm == throttle.SlidingLog:
			if span < period {
				weighted += units(s) * period
			}
		case windowsAgo == 0:
			weighted += units(s) * period
		case windowsAgo == 1 && l.Algorithm == throttle.SlidingWindow:
			weighted += units(s) * (period - last.at%period)
		}
	}
	return weighted <= l.Count*period
}

func fits(limits throttle.Limits, history []sent, now time.Time, cost int64) bool {
	for _, l := range limits {
		if !allowed(l, append(history, sent{now.UnixNano(), cost})) {
			return false
		}
	}
	return true
}

// A message passes if and only if the oracle allows it, so the bound holds and the limit is used.
func TestDecisionsAndWaitsMatchTheOracle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, now := drawLimiter(t, 3), start
		var history []sent
		for range 60 {
			if rapid.IntRange(0, 3).Draw(t, "pause") == 3 {
				now = now.Add(drawGap(t, l))
			}
			cost := rapid.Int64Range(1, 12).Draw(t, "cost")
			wait := l.Take(now, cost)
			want(t, "passes", wait == 0, fits(l.Limits(), history, now, cost))
			if wait == throttle.Never {
				want(t, "fits an unused limit", fits(l.Limits(), nil, now, cost), false)
				continue
			}
			if wait > 0 {
				now = now.Add(wait)
				want(t, "fits 1ns early", fits(l.Limits(), history, now.Add(-1), cost), false)
				want(t, "fits on time", fits(l.Limits(), history, now, cost), true)
				want(t, "wait on time", l.Take(now, cost), 0)
			}
			history = append(history, sent{now.UnixNano(), cost})
		}
	})
}

func TestABacklogUsesTheRate(t *testing.T) {
	for _, algorithm := range algorithms {
		took := send(t, limiter(t, "100/s "+algorithm), start, 20_000, 1).Sub(start)
		if rate := 20_000 / took.Seconds(); rate < 98 || rate > 101 {
			t.Errorf("100/s %s ran at %.1f/s", algorithm, rate)
		}
	}
}

func TestWaitsStayExactWhateverTheClockDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, now := drawLimiter(t, 2), start
		for range 40 {
			now = now.Add(rapid.SampledFrom([]time.Duration{0, 0, -ms, -sec, -3 * sec, 3 * sec, -time.Hour, time.Hour}).Draw(t, "step"))
			if wait := l.Take(now, 1); wait > 0 {
				now = now.Add(wait)
				if early := restore(t, l); !hasLog(l) && early.Wait(now.Add(-1), 1) == 0 {
					t.Fatalf("fits before the named wait of %v", wait)
				}
				want(t, "wait on time", l.Take(now, 1), 0)
			}
		}
	})
}

func hasLog(l *throttle.Limiter) bool {
	for _, limit := range l.Limits() {
		if limit.Algorithm == throttle.SlidingLog {
			return true
		}
	}
	return false
}

func TestRemainingForetellsWhatPassesAndChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimiter(t, 1)
		later := drawUse(t, l, start).Add(drawGap(t, l))
		before := string(store(t, l))
		remaining := l.Remaining(later, 0)
		want(t, "estimate for what remains", l.Estimate(later, remaining, remaining), 0)
		want(t, "one more waits", l.Estimate(later, remaining+1, remaining+1) > 0, true)
		want(t, "state", string(store(t, l)), before)
		want(t, "passed", int64(offer(l, later, 100_000)), remaining)
	})
}

func TestRecoveredLimiterEqualsANewOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimiter(t, 3)
		last := send(t, l, drawUse(t, l, start), 1, 1)
		var longest time.Duration
		for _, limit := range l.Limits() {
			longest = max(longest, limit.Recovery(8))
		}
		recovered := l.RecoveredAt()
		if !recovered.After(last) || recovered.After(last.Add(longest)) {
			t.Fatalf("recovered %v after the last Take, with a Recovery of %v", recovered.Sub(last), longest)
		}
		fresh := limiter(t, l.Limits().String())
		want(t, "backlog done", send(t, l, recovered, 100, 1), send(t, fresh, recovered, 100, 1))
	})
}

func TestEstimateMatchesARealRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimiter(t, 1)
		now := drawUse(t, l, start)
		n, cost := rapid.IntRange(1, 500).Draw(t, "messages"), rapid.Int64Range(1, 8).Draw(t, "cost")
		if l.Wait(now, cost) == throttle.Never {
			cost = 1
		}
		estimate := l.Estimate(now, int64(n), int64(n)*cost)
		// A bucket without room to spare loses under a nanosecond a message to whole-nanosecond waits.
		if took := send(t, l, now, n, cost).Sub(now); (took - estimate).Abs() > time.Duration(n) {
			t.Fatalf("estimated %v, took %v", estimate, took)
		}
	})
}

func TestANewBucketGetsNoFreshBurst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimiter(t, 1)
		now := send(t, l, drawUse(t, l, start), 1, 1)
		before, next := l.Remaining(now, 0), drawLimiter(t, 1).Limits()
		must(t, l.SetLimits(now, next))
		must(t, new(throttle.Limiter).UnmarshalBinary(store(t, l)))
		if after := l.Remaining(now, 0); next[0].Algorithm <= throttle.LeakyBucket && after > before {
			t.Fatalf("%d could pass before the change, and %d after", before, after)
		}
	})
}

func TestBucketHoldsItsBoundAndNamesExactWaits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := throttle.Limit{
			Count: rapid.Int64Range(1, 1e9).Draw(t, "count"), Period: sec, Burst: rapid.Int64Range(16, 40).Draw(t, "burst"),
		}
		b, err := throttle.NewBucket(start, limit)
		must(t, err)
		now, total := start, int64(0)
		for total <= 500 {
			cost := rapid.Int64Range(1, 8).Draw(t, "cost")
			if wait := b.Take(now, cost); wait > 0 {
				now = now.Add(wait)
				want(t, "wait 1ns early", b.Take(now.Add(-1), cost), 1)
				want(t, "wait on time", b.Take(now, cost), 0)
			}
			total += cost
		}
		ideal, _ := big.NewRat((total-limit.Burst)*int64(sec), limit.Count).Float64()
		if late := float64(now.Sub(start)) - ideal; late < -0.001 || late > 1.001 {
			t.Fatalf("%d units ended %vns after the ideal time", total, late)
		}
	})
}
