package admin

import (
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// maxSpells is how many temporary rules a forecast follows to their ends.
const maxSpells = 16

// spell is what the rules allow for a time.
type spell struct {
	// covered are the limits that a temporary rule hides. Their windows go on counting.
	limits, covered throttle.Limits
	hours           *calendar.Schedule
	paused          bool
	calls           int
	// until is zero for the last spell.
	until time.Time
}

// forecast plays messages of equal cost through a limiter, from one spell to the next.
type forecast struct {
	// limiter is a marshalled throttle.Limiter, or nil for one that has spent nothing.
	limiter        []byte
	spellAt        func(time.Time) spell
	from           time.Time
	messages, cost int64
	// perCall, unless 0, is how many messages a second the sink takes for each call that may be
	// in flight, after a first burst.
	perCall float64
	burst   int64
}

// lastStart returns when the last message can start, if there is such a time.
func (f forecast) lastStart() (time.Time, bool) {
	for range maxSpells {
		s := f.spellAt(f.from)
		if !s.paused {
			limiter, err := f.limiterUnder(s)
			if err != nil {
				break
			}
			if last := f.startOf(f.messages, s); s.until.IsZero() || last.Before(s.until) {
				return last, true
			}
			if f.spend(limiter, s) != nil {
				break
			}
		}
		if f.from = s.until; f.from.IsZero() {
			break
		}
	}
	return time.Time{}, false
}

func (f forecast) limiterUnder(s spell) (*throttle.Limiter, error) {
	limiter, limits := new(throttle.Limiter), slices.Clone(s.limits)
	if len(f.limiter) > 0 {
		if err := limiter.UnmarshalBinary(f.limiter); err != nil {
			return nil, err
		}
	}
	for _, window := range s.covered {
		counts := func(l throttle.Limit) bool { return l.Algorithm == window.Algorithm && l.Period == window.Period }
		if !isBucket(window) && window.Algorithm != throttle.SlidingLog && !slices.ContainsFunc(limits, counts) {
			window.Count = 1e15
			limits = append(limits, window)
		}
	}
	if f.perCall > 0 {
		const period = 1000 * time.Hour
		count := int64(min(max(f.perCall*float64(s.calls)*period.Seconds(), 1), 1e15))
		limits = append(limits, throttle.Limit{Count: count, Period: period, Burst: max(f.burst, 1), Messages: true})
	}
	return limiter, limiter.SetLimits(f.from, limits)
}

// startOf returns when the nth message could start if the spell never ended.
func (f forecast) startOf(n int64, s spell) time.Time {
	limiter, _ := f.limiterUnder(s) // lastStart has seen it succeed
	return f.from.Add(s.hours.Estimate(limiter, f.from, n, f.costOf(n)))
}

func (f forecast) costOf(n int64) int64 {
	return pace.MulDivDown(max(f.cost, f.messages), n, f.messages)
}

// spend takes out the messages that start within a spell, and leaves the limiter as they would.
func (f *forecast) spend(limiter *throttle.Limiter, s spell) (err error) {
	startedBefore := func(t time.Time) int64 {
		return int64(sort.Search(int(f.messages), func(i int) bool { return !f.startOf(int64(i+1), s).Before(t) }))
	}
	type charge struct {
		at        time.Time
		limit     int
		messages  int64
		byMessage bool
	}
	sent := startedBefore(s.until)
	var charges []charge
	for i, limit := range limiter.Limits() {
		// A bucket pays its debt off by the spell's end. A window remembers only its last period.
		at, since := f.from, f.from
		switch {
		case limit.Algorithm == throttle.FixedWindow:
			since = limiter.ResetsAt(s.until, i).Add(-limit.Period)
			at = since
		case !isBucket(limit):
			since, at = s.until.Add(-limit.Period), s.until.Add(-limit.Period/2)
		}
		charges = append(charges, charge{latest(at, f.from), i, sent - startedBefore(since), limit.Messages})
	}
	slices.SortFunc(charges, func(a, b charge) int { return a.at.Compare(b.at) })
	for _, c := range charges {
		if c.byMessage {
			limiter.Charge(c.at, c.limit, c.messages)
		} else {
			limiter.Charge(c.at, c.limit, f.costOf(c.messages))
		}
	}
	f.messages, f.cost = f.messages-sent, f.cost-f.costOf(sent)
	f.limiter, err = limiter.MarshalBinary()
	return err
}

func isBucket(l throttle.Limit) bool {
	return l.Algorithm == throttle.TokenBucket || l.Algorithm == throttle.LeakyBucket
}
