package throttle

import (
	"sort"
	"time"

	"github.com/weir/weir/internal/pace"
)

// Estimate returns how long after now the last of a backlog of messages, of this total cost, could
// start: 0 if all fit now. It changes nothing, takes at most logarithmic time, and saturates short
// of Never. It supposes that the messages cost the same, and at most a window's Count.
func (l *Limiter) Estimate(now time.Time, messages, cost int64) time.Duration {
	if messages < 1 {
		return 0
	}
	messages = min(messages, pace.MaxUnits)
	cost = min(max(cost, messages), pace.MaxUnits)
	clock := l.clock
	lag := clock.Advance(now)
	f := forecast{limiter: l, now: clock.Now, messages: messages, cost: cost}
	var longest time.Duration
	for i := range l.limits {
		longest = max(longest, f.alone(i, messages))
		if len(l.limits) > 1 {
			longest = max(longest, f.withOthers(i))
		}
	}
	return clock.Wait(longest, lag)
}

// forecast is a backlog of equal messages facing a limiter.
type forecast struct {
	limiter        *Limiter
	now            int64
	messages, cost int64
	recovered      bool // suppose that nothing was spent
}

// projection is a forecast's backlog facing one limit.
type projection struct {
	Limit
	meter           meter
	now             int64
	messages, total int64 // a message counts for total/messages units
}

func (f *forecast) project(i int) projection {
	p := projection{Limit: f.limiter.limits[i], now: f.now, messages: f.messages, total: f.cost}
	if !f.recovered {
		p.meter = f.limiter.meters[i]
		p.meter.advance(p.Limit, f.limiter.clock.Now, f.now)
	}
	if p.Messages {
		p.total = p.messages
	} else if !p.Algorithm.isBucket() && p.total/p.messages >= p.Count {
		p.messages, p.total = 1, p.Count
	}
	return p
}

// alone returns when the nth message could start under limit i alone.
func (f *forecast) alone(i int, n int64) time.Duration {
	p := f.project(i)
	switch p.Algorithm {
	case TokenBucket, LeakyBucket:
		ahead := p.unitsOf(n - 1)
		p.meter.level = p.meter.level.Plus(ahead)
		return p.meter.wait(p.Limit, p.now, p.unitsOf(n)-ahead)
	case SlidingLog:
		rounds, last := split(n, p.messagesIn(p.Count))
		return pace.Add(p.periods(rounds), p.meter.wait(p.Limit, p.now, p.unitsOf(last)))
	}
	wait, _ := p.windows(n, p.thisWindow())
	return wait
}

// others returns when the nth message could start under the slowest limit other than i.
func (f *forecast) others(i int, n int64) time.Duration {
	var longest time.Duration
	for j := range f.limiter.limits {
		if j != i {
			longest = max(longest, f.alone(j, n))
		}
	}
	return longest
}

// withOthers allows for what the other limits do to a backlog that outlasts window i: they may
// keep it from using up the current window, and they pace it through the last one.
func (f *forecast) withOthers(i int) time.Duration {
	p := f.project(i)
	switch p.Algorithm {
	case TokenBucket, LeakyBucket:
		return 0
	case SlidingLog:
		rounds, last := split(f.messages, p.messagesIn(p.Count))
		return pace.Add(p.periods(rounds), f.others(i, last))
	}
	first, left := p.thisWindow(), p.meter.window.left(p.Limit, p.now)
	if f.messages <= first {
		return 0
	}
	if first > 0 && f.others(i, first) >= left {
		const steps = 256 // finer than the estimate claims to be
		reached := sort.Search(steps, func(k int) bool {
			return f.others(i, max(1, pace.MulDivDown(first, int64(k+1), steps))) >= left
		})
		first = pace.MulDivDown(first, int64(reached), steps)
	}
	wait, last := p.windows(f.messages, first)
	if p.Algorithm == SlidingWindow {
		return wait
	}
	later := *f
	later.recovered = true
	return pace.Add(wait, later.others(i, last))
}

// thisWindow returns how many more messages can start before the current window ends.
func (p *projection) thisWindow() int64 {
	// The previous window keeps some weight to the very end, and so holds back one unit.
	w := p.meter.window
	return p.messagesIn(max(0, p.Count-w.current-min(w.previous, 1)))
}

// windows returns when the nth message could start if first of them start in the current window,
// and how many start in the last.
func (p *projection) windows(n, first int64) (wait time.Duration, last int64) {
	left := p.meter.window.left(p.Limit, p.now)
	if n <= first {
		return p.meter.window.wait(p.Limit, left, p.unitsOf(n)), n
	}
	if p.Algorithm == FixedWindow {
		full, last := split(n-first, p.messagesIn(p.Count))
		if rest := p.periods(full); !p.onCalendar() || full == 0 || int64(pace.Add(left, rest)) > pace.MaxTime-p.now {
			return pace.Add(left, rest), last
		}
		return time.Duration(p.windowEnd(p.now+int64(left), full-1) - p.now), last
	}
	each := p.messagesIn(p.Count - 1)
	if each == 0 { // a message needs its own window and the one before to be empty
		if wait = p.meter.window.wait(p.Limit, left, p.Count); wait == 0 {
			return pace.Add(left, p.periods(2*n-3)), 1 // the first goes now, in mid-window
		}
		return pace.Add(wait, p.periods(2*n-2)), 1
	}
	full, last := split(n-first, each)
	final := window{previous: p.unitsOf(each)}
	if full == 0 {
		final.previous = p.meter.window.current + p.unitsOf(first)
	}
	return pace.Add(left+final.wait(p.Limit, p.Period, p.unitsOf(last)), p.periods(full)), last
}

func (p *projection) unitsOf(messages int64) int64 {
	return pace.MulDivDown(messages, p.total, p.messages)
}

func (p *projection) messagesIn(units int64) int64 {
	return pace.MulDivDown(units, p.messages, p.total)
}

func (p *projection) periods(n int64) time.Duration {
	return time.Duration(pace.MulDivDown(n, int64(p.Period), 1))
}

// split divides n into full groups of size each, and a last group of 1 to each.
func split(n, each int64) (full, last int64) {
	return (n - 1) / each, (n-1)%each + 1
}
