package throttle_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/throttle"
)

func TestRefund(t *testing.T) {
	for _, c := range []struct {
		name, limit string
		// 8 units are spent at the start, and then others after a while. 6 of the 8 come back later.
		others         int64
		after, later   time.Duration
		thenPassAtOnce int64
	}{
		{"a bucket", "1/s burst=10", 2, sec, sec, 7},
		{"not above the burst", "1/s burst=10", 0, 0, 5 * sec, 10},
		{"not what has been refilled and spent again", "1/s burst=10", 10, 20 * sec, 20 * sec, 0},
		{"only what kept the bucket from being full", "1/s burst=10", 7, 5 * sec, 5 * sec, 3},
		{"a debt", "1/s burst=2", 0, 0, sec, 1},
		{"a leaky bucket", "1/s leaky", 0, 0, 2 * sec, 1},
		{"a fixed window", "10/min fixed", 1, sec, 59 * sec, 7},
		{"a fixed window that has ended", "10/min fixed", 9, time.Minute, time.Minute, 1},
		{"a log", "10/min log", 1, sec, 59 * sec, 7},
		{"a log that has forgotten it", "10/min log", 2, sec, time.Minute, 8},
		{"a sliding window", "10/min sliding", 1, sec, 2 * sec, 7},
		{"the previous sliding window", "10/min sliding", 4, 90 * sec, 90 * sec, 5},
		{"a sliding window that weighs nothing", "10/min sliding", 4, 90 * sec, 2 * time.Minute, 6},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := limiter(t, c.limit)
			want(t, "spending", l.Take(start, 8), 0)
			if c.others > 0 {
				want(t, "spending more", l.Reserve(at(c.after), c.others), 0)
			}
			must(t, l.UnmarshalBinary(l.MarshalRefundable()))
			l.Refund(at(c.later), 0, start, 6)
			want(t, "what passes", restore(t, l).Remaining(at(c.later), 0), c.thenPassAtOnce)
		})
	}
}

func TestAWholeRefundLeavesNothingToRemember(t *testing.T) {
	for _, algorithm := range algorithms {
		l := limiter(t, "10/day delivered "+algorithm)
		l.Take(start, 8)
		l.Refund(at(ms), 0, start, 8)
		want(t, algorithm, l.RecoveredAt(), at(ms))
		want(t, "limits", restore(t, l).Limits()[0], l.Limits()[0])
	}
}

func TestANewWindowGetsNoRefundOfWhatItNeverCounted(t *testing.T) {
	l := limiter(t, "100/s")
	l.Take(start, 50)
	must(t, l.SetLimits(at(sec), parse(t, "10/day fixed")))
	l.Take(at(sec), 10)
	l.Refund(at(2*sec), 0, start, 50)
	want(t, "remaining", l.Remaining(at(2*sec), 0), 0)
}

func TestALogForgetsALateChargeAPeriodAfterItWasSpent(t *testing.T) {
	l := limiter(t, "10/s log")
	l.Take(at(500*ms), 4)
	l.ChargeAt(at(600*ms), 0, at(100*ms), 5)
	want(t, "before", l.Remaining(at(1099*ms), 0), 1)
	want(t, "after", l.Remaining(at(1100*ms), 0), 6)
}

// Whatever is refunded, and when, what stays spent is within the bound. A limiter that hears of
// each spend at once also refuses nothing that the bound allows.
func TestWhatIsNotRefundedMatchesTheOracle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := anyLimit.Draw(t, "limit")
		limit.Messages = false
		l, err := throttle.New(throttle.Limits{limit})
		must(t, err)
		now, exact := start, rapid.Bool().Draw(t, "exact")
		var history []sent
		for range 80 {
			now = now.Add(drawGap(t, l) / time.Duration(rapid.SampledFrom([]int{1, 16, 256}).Draw(t, "haste")))
			cost := rapid.Int64Range(1, min(12, limit.Capacity())).Draw(t, "cost")
			switch action := rapid.IntRange(0, 9).Draw(t, "action"); {
			case action < 3 && len(history) > 0:
				i := len(history) - 1 - rapid.IntRange(0, min(len(history)-1, 8)).Draw(t, "age")
				units := rapid.Int64Range(1, history[i].cost).Draw(t, "units")
				l.Refund(now, 0, time.Unix(0, history[i].at), units)
				if history[i].cost -= units; history[i].cost == 0 {
					history = slices.Delete(history, i, i+1)
				}
				continue
			case action == 3 && !exact:
				l = restore(t, l)
			case action == 4 && !exact:
				must(t, l.UnmarshalBinary(l.MarshalRefundable()))
			}
			passes, allowed := l.Wait(now, cost) == 0, fits(l.Limits(), history, now, cost)
			if passes && !allowed || exact && allowed && !passes {
				t.Fatalf("a cost of %d passes: %v; the bound allows it: %v", cost, passes, allowed)
			}
			if !passes {
				continue
			}
			history = append(history, sent{now.UnixNano(), cost})
			switch spentAt := now; {
			case exact:
				l.Reserve(now, cost)
			case rapid.Bool().Draw(t, "late"):
				now = now.Add(drawGap(t, l) / 16)
				l.ChargeAt(now, 0, spentAt, cost)
			default:
				l.Take(now, cost)
			}
		}
	})
}
