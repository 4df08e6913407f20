package store

import (
	"math"
	"testing"
	"time"
)

func TestAWaitIsKeptToWithinATwentieth(t *testing.T) {
	for d := time.Millisecond; d < 2*365*Day; d += d / 50 {
		if got := Waits(nil).With(d).Percentile(50); math.Abs(float64(got-d)) > 0.051*float64(d) {
			t.Fatalf("%v came back as %v", d, got)
		}
	}
	if got := Waits(nil).With(-time.Second).With(math.MaxInt64); got[0] != 0 || got[1] != math.MaxUint8 {
		t.Errorf("waits beyond the scale became %v", got)
	}
}

func TestPercentilesAreOfTheLatestWaits(t *testing.T) {
	var w Waits
	for _, some := range []struct{ count, ms int }{{1234, 4096}, {1, 1024}, {9, 64}, {40, 8}, {50, 2}} {
		for range some.count {
			w = w.With(time.Duration(some.ms) * time.Millisecond)
		}
	}
	if len(w) > 2*MaxWaits {
		t.Errorf("%d waits are in memory", len(w))
	}
	for p, ms := range map[int]int64{50: 2, 51: 8, 90: 8, 99: 64, 100: 1024} {
		if got := w.Latest().Percentile(p); got.Milliseconds() != ms {
			t.Errorf("percentile %d is %v, want %d ms", p, got, ms)
		}
	}
}
