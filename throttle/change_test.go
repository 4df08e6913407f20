package throttle_test

import (
	"testing"
	"time"
)

func TestSetLimits(t *testing.T) {
	for _, c := range []struct {
		name, from string
		spent      int64
		idle       time.Duration
		to         string
		atOnce     int
		thenWait   time.Duration
	}{
		{"saved again", "10/s", 7, 0, "10/s", 3, 100 * ms},
		{"a quota gains a rate", "10000/day fixed", 9995, 0, "20/s + 10000/day fixed", 5, day},
		{"a rate gains a quota", "20/s", 20, 0, "20/s + 10000/day fixed", 0, 50 * ms},
		{"a quota is raised", "10/day fixed", 10, 0, "15/day fixed", 5, day},
		{"a quota is lowered", "10/day log", 8, 0, "5/day log", 0, day},
		{"a larger burst is not given", "10/s", 7, 0, "1000/s", 3, ms},
		{"a smaller burst caps", "100/s", 10, 0, "5/s", 5, 200 * ms},
		{"debt stays in units", "1/s", 11, 0, "10/s", 0, 1100 * ms},
		{"slow to fast", "1/hour", 1, 0, "100/s", 0, 10 * ms},
		{"half a unit carries over", "1/hour", 1, 30 * time.Minute, "100/s", 0, 5 * ms},
		{"slow to fast, leaky", "1/hour leaky", 1, 0, "100/s leaky", 0, 9_999_987},
		{"fast to slow, leaky", "10000/s leaky", 51, 0, "1/s leaky", 0, sec},
		{"token to leaky", "10/s", 10, 0, "10/s leaky", 0, 100 * ms},
		{"window to bucket", "10/day fixed", 10, 0, "100/s", 0, 10 * ms},
		{"bucket to window", "10/s", 8, 0, "10/s fixed", 2, sec},
		{"fixed to log", "10/h fixed", 8, time.Minute, "10/h log", 2, time.Hour},
		{"log to sliding", "10/h log", 8, 0, "10/h sliding", 2, 66 * time.Minute},
		{"sliding to fixed", "10/h sliding", 8, 90 * time.Minute, "10/h fixed", 6, 30 * time.Minute},
		{"a longer window", "10/min fixed", 8, 0, "20/h fixed", 12, time.Hour},
		{"a shorter window", "1000/day fixed", 480, 0, "50/h fixed", 30, time.Hour},
		{"debt of cost is not messages", "10/s", 5000, 0, "10/s messages", 0, 100 * ms},
		{"recovered", "10/s", 10, sec, "1000/s", 1000, ms},
		{"from unlimited", "unlimited", 10, 0, "5/s", 5, 200 * ms},
	} {
		t.Run(c.name, func(t *testing.T) {
			l, now := limiter(t, c.from), at(c.idle)
			want(t, "spending", l.Take(start, c.spent), 0)
			must(t, l.SetLimits(now, parse(t, c.to)))
			want(t, "passed at once", offer(l, now, 5000), c.atOnce)
			want(t, "wait", l.Wait(now, 1), c.thenWait)
		})
	}
}

func TestTwoLogsInheritSeparateRecords(t *testing.T) {
	l := limiter(t, "10/s log")
	l.Take(start, 4)
	must(t, l.SetLimits(start, parse(t, "10/s log + 20/s log")))
	l.Take(start, 1)
	want(t, "first", l.Remaining(start, 0), 5)
	want(t, "second", l.Remaining(start, 1), 15)
}
