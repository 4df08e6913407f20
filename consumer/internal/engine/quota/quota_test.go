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

func FuzzBook(f *testing.F) {
	report := Report{Class: "opus", Cap: must(throttle.Parse("100/s"))(f), Permits: PermitReport{Limit: 5, Needs: 2, Wants: 4}}
	visit := Visit{Worker: 1, Reports: []Report{report}, Classes: []string{"opus"}}
	sample, _, err := Exchange(nil, morning, []store.WorkerID{1}, visit)
	f.Add(must(sample, err)(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		book, grants, err := Exchange(data, morning, []store.WorkerID{1}, visit)
		if err != nil {
			return
		}
		if _, err := store.OpenCapBook(book); err != nil || grants[0].Permits > 4 {
			t.Errorf("it granted %d permits, and reading the book again gives %v", grants[0].Permits, err)
		}
	})
}

func TestTheBookForgetsARemovedCapOnceItHasRecovered(t *testing.T) {
	live := []store.WorkerID{1}
	spent := Report{Class: "opus", Cap: must(throttle.Parse("10/h fixed"))(t), Spent: Amount{3, 3}, Keeps: Amount{3, 3}}
	book, _, err := Exchange(nil, morning, live, Visit{Worker: 1, Reports: []Report{spent}})
	book = must(book, err)(t)
	var limiter throttle.Limiter
	if err := limiter.UnmarshalBinary(must(store.OpenCapBook(book))(t)[0].Limiter()); err != nil || limiter.Remaining(morning, 0) != 7 {
		t.Fatalf("the page's limiter is %+v: %v", limiter, err)
	}
	for _, c := range []struct {
		after   time.Duration
		classes []string
		pages   int
	}{{59 * time.Minute, nil, 1}, {61 * time.Minute, []string{"opus"}, 1}, {61 * time.Minute, nil, 0}} {
		later, _, err := Exchange(book, morning.Add(c.after), live, Visit{Worker: 1, Classes: c.classes})
		if pages := must(store.OpenCapBook(must(later, err)(t)))(t); len(pages) != c.pages {
			t.Errorf("after %s, with the caps %q, it has %d pages", c.after, c.classes, len(pages))
		}
	}
}

// Workers start and end calls, and lose reports, answers and their sessions, in any order.
func TestNoOrderOfEventsExceedsAConcurrency(t *testing.T) {
	const timeout = 20 * time.Second
	rapid.Check(t, func(t *rapid.T) {
		type worker struct {
			id      store.WorkerID
			permits permits
			calls   []time.Time
			answer  func()
		}
		limit, now := rapid.IntRange(1, 6).Draw(t, "limit"), morning
		var pool holders
		var workers []*worker
		join := func() *worker {
			workers = append(workers, &worker{id: store.WorkerID(len(workers) + 1), permits: permits{limit: limit}})
			return workers[len(workers)-1]
		}
		live := []*worker{join(), join(), join()}
		for _, event := range rapid.SliceOfN(rapid.IntRange(0, 3*12-1), 200, 400).Draw(t, "events") {
			switch w, action := live[event%3], event/3; {
			case action < 3:
				for w.permits.ask(now, 1) {
					w.permits.use(1)
					w.calls = append(w.calls, now)
				}
			case action == 3 && len(w.calls) > 0:
				w.permits.use(-1)
				w.calls = w.calls[1:]
			case action >= 4 && action < 7:
				r, askedAt := w.permits.report(1, timeout), now
				if w.answer = nil; action > 4 {
					allowed := pool.exchange(now, w.id, Report{Permits: r})
					pool, w.answer = *must(openHolders(pool.marshal()))(t), func() { w.permits.grant(askedAt, r, allowed) }
				}
			case action >= 7 && action < 10 && w.answer != nil:
				w.answer()
			case action == 10:
				now = now.Add([]time.Duration{100 * time.Millisecond, time.Second, 7 * time.Second}[event%3])
			case event == 3*11:
				live[0] = join()
			}
			inFlight := 0
			for _, w := range workers {
				for ; len(w.calls) > 0 && now.Sub(w.calls[0]) >= timeout; w.calls = w.calls[1:] {
					w.permits.use(-1)
				}
				inFlight += len(w.calls)
			}
			if inFlight > limit {
				t.Fatalf("%d calls are in flight", inFlight)
			}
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
