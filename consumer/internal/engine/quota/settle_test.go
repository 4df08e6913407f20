package quota

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// A message is reserved at 40 from four limits of 100, each of which then has this much left.
const fourKinds = "100/day fixed + 100/day fixed delivered + 100/day fixed messages + 100/day fixed messages delivered"

var settlements = map[string]struct {
	ending Ending
	cost   int64
	left   [4]int64
}{
	"unsent":     {Unsent, 0, [4]int64{100, 100, 100, 100}},
	"refused":    {Refused, 0, [4]int64{60, 100, 99, 100}},
	"as thought": {Delivered, 40, [4]int64{60, 60, 99, 99}},
	"cheaper":    {Delivered, 15, [4]int64{85, 85, 99, 99}},
	"free":       {Delivered, 0, [4]int64{100, 100, 99, 99}},
	"dearer":     {Delivered, 70, [4]int64{30, 30, 99, 99}},
}

func left(l *throttle.Limiter) (units [4]int64) {
	for i := range units {
		units[i] = l.Remaining(morning, i)
	}
	return units
}

func prepaidAccount(t fataler, limits string, cost int64) *Account {
	a := NewAccount(gap)
	must(a.SetTerms(morning, Terms{Limits: must(throttle.Parse(limits))(t)}))(t)
	a.Expect(cost)
	if _, _, err := a.Checkpoint(morning); err != nil {
		t.Fatal(err)
	}
	a.Confirm()
	return &a
}

func TestAnAccountIsSettledAndStored(t *testing.T) {
	for name, c := range settlements {
		a := prepaidAccount(t, fourKinds, 40)
		a.Spend(morning, 40)
		a.Settle(morning.Add(time.Second), Settlement{c.ending, morning, Amount{1, 40}, c.cost})
		a.Expect(0)
		state, saved, err := a.Checkpoint(morning.Add(time.Second))
		next := must(RestoreAccount(morning.Add(time.Second), must(state, err)(t), saved, gap))(t)
		if got := left(next.meter.limiter); got != c.left {
			t.Errorf("%s: %v is left; want %v", name, got, c.left)
		}
	}
}

func TestTheCapIsSettledWhetherOrNotTheSendWasReported(t *testing.T) {
	limits, live := must(throttle.Parse(fourKinds))(t), []store.WorkerID{1}
	for name, c := range settlements {
		for reports := range 3 {
			var ledger []byte
			var share Share
			share.SetCap(morning, limits)
			share.Ask(morning, 40)
			exchange(t, &ledger, morning, live, 1, &share, limits)
			share.Take(morning, 40)
			for range reports {
				exchange(t, &ledger, morning, live, 1, &share, limits)
			}
			share.Settle(morning, Settlement{c.ending, morning, Amount{1, 40}, c.cost})
			// The answer to the first report is lost.
			ledger, _, _ = Exchange(ledger, morning, live, Visit{Worker: 1, Reports: []Report{share.Report()}})
			for range 2 {
				exchange(t, &ledger, morning, live, 1, &share, limits)
			}
			if got := left(must(openLedger(ledger, morning, Report{Cap: limits}))(t).limiter); got != c.left || !share.Idle() {
				t.Errorf("%s after %d reports: %v is left; want %v. Idle: %v", name, reports, got, c.left, share.Idle())
			}
		}
	}
}

func TestWhatIsGivenBackNeedsNoFurtherCommit(t *testing.T) {
	a := prepaidAccount(t, "10/day fixed", 1)
	for i := range 20 {
		now := morning.Add(time.Duration(i+1) * time.Millisecond)
		if spent, _ := a.Spend(now, 1); !spent {
			t.Fatalf("send %d was not covered", i)
		}
		a.Settle(now, Settlement{Ending: Unsent, SentAt: now, Reserved: Amount{1, 1}})
	}
}

// Sends, settlements, commits and crashes come in any order, around the end of a window.
func TestNoOrderOfSettlementsAndCrashesExceedsABudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type checkpoint struct {
			state []byte
			saved Saved
		}
		const cost, budget = 10, 40
		a, now := prepaidAccount(t, "40/min fixed delivered", cost), morning
		take := func() *checkpoint {
			a.Expect(cost)
			state, saved, err := a.Checkpoint(now)
			return must(&checkpoint{state, saved}, err)(t)
		}
		stored, committing := take(), (*checkpoint)(nil)
		a.Confirm()
		var calls []time.Time
		used := map[int]int64{}
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, 11), 100, 200).Draw(t, "actions") {
			switch now = now.Add(time.Second); {
			case action < 4:
				if spent, _ := a.Spend(now, cost); spent {
					calls = append(calls, now)
					if used[now.Minute()] += cost; used[now.Minute()] > budget {
						t.Fatalf("%d were used", used[now.Minute()])
					}
				}
			case action < 6 && len(calls) > 0:
				settled := rapid.Int64Range(0, cost).Draw(t, "cost")
				a.Settle(now, Settlement{Delivered, calls[0], Amount{1, cost}, settled})
				used[calls[0].Minute()] -= cost - settled
				calls = calls[1:]
			case action >= 6 && action < 10 && committing == nil:
				committing = take()
			case action >= 6 && action < 10:
				stored, committing = committing, nil
				a.Confirm()
			case action >= 10:
				if action == 11 && committing != nil {
					stored = committing
				}
				*a, committing, calls = must(RestoreAccount(now, stored.state, stored.saved, gap))(t), nil, nil
			}
		}
	})
}

func TestAnEstimateGoesByWhatMessagesReallyCost(t *testing.T) {
	a := prepaidAccount(t, "60000/min", 4000)
	a.Spend(morning, 4000)
	a.Settle(morning, Settlement{Delivered, morning, Amount{1, 4000}, 200})
	if eta := a.Estimate(morning, 1000, 4000*1000); eta < 195*time.Second || eta > 205*time.Second {
		t.Errorf("1,000 messages that really cost 200 take %s at 1,000 a second", eta)
	}
}

func BenchmarkSettleAtTheEstimate(b *testing.B) {
	a, share := prepaidAccount(b, "100/s + 1000/day fixed", 1), new(Share)
	for b.Loop() {
		s := Settlement{Delivered, morning, Amount{1, 1}, 1}
		a.Settle(morning, s)
		share.Settle(morning, s)
	}
}

// The first send is reported before the end of the instants that it is dated with.
func TestARefundToALogFreesNoLaterSend(t *testing.T) {
	limits, live := must(throttle.Parse("10/s log"))(t), []store.WorkerID{1}
	var ledger []byte
	var share Share
	share.SetCap(morning, limits)
	later := morning.Add(500 * time.Millisecond)
	for _, now := range []time.Time{morning, later} {
		share.Ask(now, 1)
		exchange(t, &ledger, now, live, 1, &share, limits)
		share.Take(now, 1)
		exchange(t, &ledger, now, live, 1, &share, limits)
	}
	share.Settle(later, Settlement{Ending: Unsent, SentAt: morning, Reserved: Amount{1, 1}})
	exchange(t, &ledger, later, live, 1, &share, limits)
	limiter := must(openLedger(ledger, later, Report{Cap: limits}))(t).limiter
	for _, at := range []time.Time{later, later.Add(900 * time.Millisecond)} {
		if left := limiter.Remaining(at, 0); left != 9 {
			t.Errorf("%d are left after %s; want 9", left, at.Sub(morning))
		}
	}
}
