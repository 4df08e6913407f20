package throttle

import (
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/internal/ring"
)

// spendLog is a SlidingLog's record of what was spent when. A nil *spendLog reads as empty.
type spendLog struct {
	entries ring.Queue[logEntry]
	total   int64 // all units ever added; it may wrap, as only differences are used
}

type logEntry struct {
	expires int64 // when it stops counting
	before  int64 // the log's total before this entry
}

func (s *spendLog) len() int {
	if s == nil {
		return 0
	}
	return s.entries.Len()
}

// add records units. No entry expires before an older one, which restoring may have rounded up.
// Units beyond the largest Count would change no answer, and are left out so that sums stay small.
func (s *spendLog) add(expires, units int64) {
	s.entries.Push(logEntry{max(expires, s.lastExpiry()), s.total})
	s.total += min(units, maxLogCount)
}

// spend is a log entry by itself.
type spend struct{ expires, units int64 }

// cut removes the entries that expire at t or later, and returns them oldest first.
func (s *spendLog) cut(t int64) []spend {
	tail := make([]spend, s.len()-s.firstAfter(t-1))
	for i := range slices.Backward(tail) {
		last := s.entries.PopLast()
		tail[i], s.total = spend{last.expires, s.total - last.before}, last.before
	}
	return tail
}

// insert records units that may expire before others do.
func (s *spendLog) insert(expires, units int64) {
	tail := s.cut(expires + 1)
	s.add(expires, units)
	for _, e := range tail {
		s.add(e.expires, e.units)
	}
}

// remove takes units off the first entries that expire at t or later.
func (s *spendLog) remove(t, units int64) {
	for _, e := range s.cut(t) {
		off := min(units, e.units)
		if units -= off; e.units > off {
			s.add(e.expires, e.units-off)
		}
	}
}

func (s *spendLog) lastExpiry() int64 {
	if s.len() == 0 {
		return 0
	}
	return s.entries.At(s.len() - 1).expires
}

func (s *spendLog) dropExpired(now int64) {
	for s.len() > 0 && s.entries.At(0).expires <= now {
		s.entries.Pop()
	}
}

// unitsFrom returns the units of entry i and all newer ones.
func (s *spendLog) unitsFrom(i int) int64 {
	if i == s.len() {
		return 0
	}
	return s.total - s.entries.At(i).before
}

// firstAfter returns the index of the oldest entry that still counts at t.
func (s *spendLog) firstAfter(t int64) int {
	return sort.Search(s.len(), func(i int) bool { return s.entries.At(i).expires > t })
}

func (s *spendLog) spent(now int64) int64 { return s.unitsFrom(s.firstAfter(now)) }

// wait returns how long after now at most allowed units still count.
func (s *spendLog) wait(now, allowed int64) time.Duration {
	if s.unitsFrom(0) <= allowed {
		return 0
	}
	keep := sort.Search(s.len(), func(i int) bool { return s.unitsFrom(i) <= allowed })
	return time.Duration(max(0, s.entries.At(keep-1).expires-now))
}

func (s *spendLog) clone() *spendLog {
	if s.len() == 0 {
		return nil
	}
	c := &spendLog{total: s.total}
	for i := range s.len() {
		c.entries.Push(s.entries.At(i))
	}
	return c
}
