package throttle_test

import (
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/throttle"
)

// BenchmarkContended shares one bucket among all cores. The time is passed in to both libraries,
// so that the decision is measured and not the clock.
func BenchmarkContended(b *testing.B) {
	now := time.Now()
	for _, c := range []struct {
		name  string
		burst int
	}{{"allowed", 1e12}, {"refused", 1}} {
		ours, err := throttle.NewBucket(now, throttle.Limit{Count: 300_000, Period: sec, Burst: int64(c.burst)})
		must(b, err)
		theirs := rate.NewLimiter(300_000, c.burst)
		b.Run(c.name+"/throttle", func(b *testing.B) { contend(b, now, func(t time.Time) { ours.Take(t, 1) }) })
		b.Run(c.name+"/x-time-rate", func(b *testing.B) { contend(b, now, func(t time.Time) { theirs.AllowN(t, 1) }) })
	}
}

func contend(b *testing.B, now time.Time, decide func(time.Time)) {
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			decide(now)
		}
	})
}

func BenchmarkTake(b *testing.B) {
	for _, algorithm := range algorithms {
		b.Run(algorithm, func(b *testing.B) {
			b.ReportAllocs()
			l, now := limiter(b, "1000/s "+algorithm), start
			for b.Loop() {
				now = now.Add(1100 * time.Microsecond)
				l.Take(now, 1)
			}
		})
	}
}

func BenchmarkEstimate(b *testing.B) {
	for name, text := range map[string]string{"one": "100/s", "two": "20/s + 10000/day fixed"} {
		b.Run(name, func(b *testing.B) {
			l := limiter(b, text)
			for b.Loop() {
				l.Estimate(start, 1_000_000, 1_000_000)
			}
		})
	}
}

var kept *throttle.Limiter

func BenchmarkNew(b *testing.B) {
	b.ReportAllocs()
	limits := parse(b, "100000/h log")
	for b.Loop() {
		kept, _ = throttle.New(limits)
	}
	want(b, "remaining", kept.Remaining(start, 0), 100_000)
}
