package throttle

import (
	"time"

	"github.com/weir/weir/internal/pace"
)

// window is what was spent in the current window and, for a SlidingWindow, in the one before.
type window struct {
	current, previous int64
	// ends is set while a window that follows a calendar has counted anything, and after a change
	// of zone. due is when it was to end before any such change.
	ends, due int64
}

// left is windowLeft for the window that w counts.
func (w window) left(l Limit, now int64) time.Duration {
	if w.ends > now {
		return time.Duration(w.ends - now)
	}
	return l.windowLeft(now)
}

func (w *window) spend(l Limit, now, units int64) {
	if w.current = pace.AddUnits(w.current, units); w.ends == 0 && l.onCalendar() {
		w.ends = l.windowEnd(now, 0)
		w.due = w.ends
	}
}

// windowLeft returns the time from now to the end of its window, which is above 0.
// Windows count from the Unix epoch, except that whole weeks start on a Monday.
func (l Limit) windowLeft(now int64) time.Duration {
	if l.onCalendar() {
		return time.Duration(l.windowEnd(now, 0) - now)
	}
	return l.periodLeft(now)
}

func (l Limit) periodLeft(now int64) time.Duration {
	t := time.Duration(now)
	if l.Period%week == 0 {
		t += 3 * day
	}
	return l.Period - t%l.Period
}

// after returns w as it is once elapsed has passed since from.
func (w window) after(l Limit, from int64, elapsed time.Duration) window {
	left := w.left(l, from)
	switch {
	case elapsed < left:
		return w
	case l.Algorithm == SlidingWindow && elapsed < left+l.Period:
		return window{previous: w.current}
	}
	return window{}
}

// spent returns the weighted estimate, rounded up, when left remains of the window.
func (w window) spent(l Limit, left time.Duration) int64 {
	return w.current + pace.MulDivUp(w.previous, int64(left), int64(l.Period))
}

// wait returns how long until units, at most Count, fit, when left remains of the window.
func (w window) wait(l Limit, left time.Duration, units int64) time.Duration {
	room := l.Count - w.current - units
	switch {
	case room >= w.previous:
		return 0
	case room >= 0:
		return max(0, left-time.Duration(pace.MulDivDown(room, int64(l.Period), w.previous)))
	case l.Algorithm == FixedWindow:
		return left
	}
	return left + window{previous: w.current}.wait(l, l.Period, units)
}

func (w window) recovery(l Limit, left time.Duration) time.Duration {
	switch {
	case w.current == 0 && w.previous == 0:
		return 0
	case l.Algorithm == SlidingWindow && w.current > 0:
		return left + l.Period
	}
	return left
}
