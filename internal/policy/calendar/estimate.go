package calendar

import (
	"sort"
	"time"

	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/throttle"
)

// playedSpans is how many open spans Estimate plays through. The rest is taken to go as those did.
const playedSpans = 64

// Estimate is Limiter.Estimate for messages that start only while the schedule is open. It spends
// from the limiter.
func (s *Schedule) Estimate(l *throttle.Limiter, now time.Time, messages, cost int64) time.Duration {
	least := l.Estimate(now, messages, cost)
	if s == nil || messages < 1 {
		return least
	}
	costOf := func(n int64) int64 { return pace.MulDivDown(max(cost, messages), n, messages) }
	t, left := now, messages
	for range playedSpans {
		if t = s.Opens(t.Add(l.Estimate(t, 1, costOf(1)))); t.Sub(now) > 100*365*day {
			break
		}
		end := s.Closes(t)
		if wait := l.Estimate(t, left, costOf(left)); wait < end.Sub(t) {
			return t.Add(wait).Sub(now)
		}
		// What goes in a span is charged at its start, so it must not outlast a long window.
		for i, limit := range l.Limits() {
			if turn := l.ResetsAt(t, i); limit.Algorithm == throttle.FixedWindow && limit.Period >= day && turn.Before(end) {
				end = turn
			}
		}
		n := int64(sort.Search(int(left)-1, func(i int) bool { return l.Estimate(t, int64(i+1), costOf(int64(i+1))) >= end.Sub(t) }))
		for i, limit := range l.Limits() {
			if limit.Messages {
				l.Charge(t, i, n)
			} else {
				l.Charge(t, i, costOf(n))
			}
		}
		t, left = end, left-n
	}
	return max(least, time.Duration(pace.MulDivDown(int64(t.Sub(now)), messages, max(messages-left, 1))))
}
