package quota

import (
	"flag"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// TestMain fixes the seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var morning = time.Date(2030, 1, 1, 8, 0, 0, 0, time.UTC)

const gap = 3 * time.Second

type fataler interface{ Fatal(args ...any) }

func must[T any](v T, err error) func(fataler) T {
	return func(t fataler) T {
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestAQuickLimitNeedsNoPrepaying(t *testing.T) {
	m := must(newMeter(must(throttle.Parse("100/s"))(t), gap))(t)
	if !m.Take(morning, 1) || m.Prepaid() {
		t.Error("a limit that recovers within the gap waited for a checkpoint")
	}
	if m.Covers(1000) {
		t.Error("a debt that outlasts the gap is covered without a checkpoint")
	}
}

// Owners spend, start commits, and crash before or after those apply, in any order.
func TestNoOrderOfCrashesExceedsAQuota(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type checkpoint struct {
			state   []byte
			prepaid []int64
		}
		m := must(newMeter(must(throttle.Parse("200/day fixed"))(t), gap))(t)
		take := func(cost int64) *checkpoint {
			state, prepaid, err := m.Checkpoint(morning, cost)
			return must(&checkpoint{state, prepaid}, err)(t)
		}
		stored, inFlight := take(0), (*checkpoint)(nil)
		var spent, crashes int64
		step := func(action int) {
			switch {
			case action < 6 && m.Take(morning, 1):
				spent++
			case action == 6 && inFlight == nil:
				inFlight = take(1)
			case action == 7 && inFlight != nil:
				stored, inFlight = inFlight, nil
				m.Confirm()
			case action >= 8:
				if action == 9 && inFlight != nil {
					stored = inFlight
				}
				m, inFlight = must(restoreMeter(morning, stored.state, stored.prepaid, gap))(t), nil
				crashes++
			}
		}
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, 9), 0, 200).Draw(t, "actions") {
			step(action)
		}
		for range 300 {
			step(6)
			step(7)
			step(0)
		}
		if spent > 200 || spent < 200-10*crashes {
			t.Fatalf("spent %d of 200 across %d crashes", spent, crashes)
		}
	})
}

func exchange(t fataler, ledger *[]byte, now time.Time, live []store.WorkerID, worker store.WorkerID, share *Share, limits throttle.Limits) {
	report := share.Report()
	report.Cap, report.Format = limits, RefundFormat
	updated, granted, err := Exchange(*ledger, now, live, Visit{Worker: worker, Reports: []Report{report}})
	*ledger = must(updated, err)(t)
	share.Grant(now, report, granted[0])
}

func TestCostlyMessagesOnTwoWorkersBothPassTheCap(t *testing.T) {
	for _, cost := range []int64{60, 250} {
		limits, live := must(throttle.Parse("100/s"))(t), []store.WorkerID{1, 2}
		var ledger []byte
		var shares [2]Share
		var sent [2]int64
		for now := morning; now.Sub(morning) < time.Minute; now = now.Add(ExchangeEvery) {
			for i := range shares {
				for shares[i].Ask(now, cost) {
					shares[i].Take(now, cost)
					sent[i] += cost
				}
				report := shares[i].Report()
				report.Cap, report.Served, report.Weight = limits, float64(sent[i]), 1
				updated, granted, err := Exchange(ledger, now, live, Visit{Worker: live[i], Reports: []Report{report}})
				ledger = must(updated, err)(t)
				shares[i].Grant(now, report, granted[0])
			}
		}
		if total := sent[0] + sent[1]; total > 6000+max(cost, 100) || min(sent[0], sent[1]) < 2300 {
			t.Errorf("at a cost of %d the workers sent %v", cost, sent)
		}
	}
}

func TestWhatAVanishedWorkerHadInHandIsCharged(t *testing.T) {
	limits := must(throttle.Parse("10/day fixed"))(t)
	var ledger []byte
	var first, second Share
	first.Ask(morning, 1)
	exchange(t, &ledger, morning, []store.WorkerID{1}, 1, &first, limits)
	sent := int64(0)
	for range 10 {
		for ; second.Ask(morning, 1); sent++ {
			second.Take(morning, 1)
		}
		exchange(t, &ledger, morning, []store.WorkerID{2}, 2, &second, limits)
	}
	if first.granted.Messages == 0 || sent != 10-first.granted.Messages {
		t.Errorf("the first worker had %d and the second sent %d", first.granted.Messages, sent)
	}
}

func FuzzLedger(f *testing.F) {
	limits := must(throttle.Parse("100/s"))(f)
	var sample []byte
	var share Share
	share.Ask(morning, 1)
	exchange(f, &sample, morning, []store.WorkerID{1}, 1, &share, limits)
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := openLedger(data, morning, Report{Cap: limits})
		if err != nil {
			return
		}
		if _, err := openLedger(must(l.marshal(RefundFormat))(t), morning, Report{Cap: limits}); err != nil {
			t.Errorf("a ledger did not survive being stored: %v", err)
		}
	})
}

func TestSlowAnswersInTheTailDoNotHoldAnAdaptiveTenantBack(t *testing.T) {
	var p pacer
	now := morning
	p.PushedBack(now, 10)
	for i := 1; now.Sub(morning) < 15*time.Second; i++ {
		now = now.Add(p.Wait(now))
		p.Take(now)
		latency := time.Millisecond
		if i%20 == 0 {
			latency = 600 * time.Millisecond
		}
		p.Delivered(now, latency, p.Rate)
	}
	if p.Rate < 50 || p.Rate > 100 {
		t.Errorf("after 15 s the rate is %.1f/s", p.Rate)
	}
}
