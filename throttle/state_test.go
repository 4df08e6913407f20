package throttle_test

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/throttle"
)

const everyAlgorithm = "20/s burst=30 + 50/s leaky messages + 1000/day fixed + 20/h log + 500/min sliding"

// version1 is everyAlgorithm after a Take of 7 at start. It must stay readable.
const version1 = "018080bcede9f5afa41a0001050000148094ebdc031e07000101328094ebdc030001000200e8078080bc8ac9d21300070003001480c0e285e36800078008000400f40380b09dc2df01000700"

func store(t failer, l *throttle.Limiter) []byte {
	t.Helper()
	data, err := l.MarshalBinary()
	must(t, err)
	return data
}

func restore(t failer, l *throttle.Limiter) *throttle.Limiter {
	t.Helper()
	restored := new(throttle.Limiter)
	must(t, restored.UnmarshalBinary(store(t, l)))
	return restored
}

func TestVersion1IsReadable(t *testing.T) {
	data, err := hex.DecodeString(version1)
	must(t, err)
	var l throttle.Limiter
	must(t, l.UnmarshalBinary(data))
	want(t, "limits", l.Limits().String(), everyAlgorithm)
	for i, remaining := range []int64{23, 0, 993, 13, 493} {
		want(t, l.Limits()[i].String(), l.Remaining(start, i), remaining)
	}
	want(t, "recovered", l.RecoveredAt(), at(day))
}

func TestRestoredLimiterIsTheSameOrALittleStricter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimiter(t, 3)
		now := drawUse(t, l, start)
		restored := restore(t, l)
		want(t, "stored again", string(store(t, restored)), string(store(t, l)))
		want(t, "unused", restored.RecoveredAt().IsZero(), l.RecoveredAt().IsZero())
		var slack time.Duration
		for _, limit := range l.Limits() {
			if limit.Algorithm == throttle.SlidingLog {
				slack = max(slack, limit.Period/1024)
			}
		}
		for cost := range int64(20) {
			if extra := restored.Wait(now, cost) - l.Wait(now, cost); extra < 0 || extra > slack {
				t.Fatalf("a cost of %d waits %v longer once restored", cost, extra)
			}
		}
		drawUse(t, restored, now)
		restore(t, restored)
	})
}

func TestFullLogIsStoredSmall(t *testing.T) {
	l, now := limiter(t, "100000/h log"), start
	for range 100_000 {
		now = now.Add(35 * ms)
		want(t, "wait", l.Take(now, 1), 0)
	}
	if size := len(store(t, l)); size > 2200 {
		t.Errorf("stored in %d bytes", size)
	}
	want(t, "remaining", restore(t, l).Remaining(now, 0), 0)
}

func TestDamagedStateIsRefusedAndChangesNothing(t *testing.T) {
	l := limiter(t, everyAlgorithm)
	l.Take(start, 7)
	good := store(t, l)
	for n := range good {
		if l.UnmarshalBinary(good[:n]) == nil {
			t.Errorf("the first %d of %d bytes were accepted", n, len(good))
		}
	}
	if l.UnmarshalBinary(append(store(t, l), 0)) == nil {
		t.Error("a trailing byte was accepted")
	}
	if err := l.UnmarshalBinary(append([]byte{3}, good[1:]...)); err == nil || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("a later version gave %v", err)
	}
	want(t, "state", string(store(t, l)), string(good))
}

func FuzzUnmarshalBinary(f *testing.F) {
	for _, text := range append(strings.Split(everyAlgorithm, "+"), everyAlgorithm, "unlimited", "900/month delivered") {
		l := zoned(f, text, "Asia/Tokyo")
		send(f, l, start, 40, 3)
		f.Add(store(f, l))
		l.Reserve(at(day), 1)
		l.Reserve(at(day+ms), 1)
		f.Add(l.MarshalRefundable())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l := new(throttle.Limiter)
		if l.UnmarshalBinary(data) != nil {
			return
		}
		want(t, "stored again", string(store(t, restore(t, l))), string(store(t, l)))
		if estimate, wait := l.Estimate(start, 1000, 5000), l.Take(start, 1); estimate < 0 || wait < 0 {
			t.Fatalf("estimate %v, wait %v", estimate, wait)
		}
		for i := range l.Limits() {
			l.ChargeAt(start, i, at(-ms), 2)
			l.Refund(start, i, at(-ms), 3)
		}
		must(t, new(throttle.Limiter).UnmarshalBinary(l.MarshalRefundable()))
		restore(t, l)
		must(t, l.SetLimits(start, parse(t, everyAlgorithm)))
		restore(t, l)
	})
}
