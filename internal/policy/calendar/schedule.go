package calendar

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/internal/pace"
)

// Schedule is Hours in a Zone. It goes by what the clocks there read, so an hour that they skip
// does not happen, and one that they repeat happens twice. A nil *Schedule is always open.
type Schedule struct {
	hours Hours
	zone  *time.Location
	// open is sorted, and counts from Monday 00:00. Its spans do not touch, but across the week's end.
	open []span
}

type span struct{ from, to time.Duration }

// NewSchedule returns nil for hours that are always open. An empty zone is UTC.
func NewSchedule(hours Hours, zone Zone) (*Schedule, error) {
	shifts, err := parseShifts(string(hours))
	if err != nil {
		return nil, err
	}
	s := &Schedule{hours: hours}
	if s.zone, err = pace.Zone(string(zone)); err != nil {
		return nil, err
	}
	var spans []span
	for _, shift := range shifts {
		for i := range 7 {
			if start := time.Duration(i) * day; shift.days&(1<<i) != 0 {
				spans = append(spans, span{start + shift.from, min(start+shift.to, week)})
				if over := start + shift.to - week; over > 0 {
					spans = append(spans, span{0, over})
				}
			}
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, next := range spans {
		if last := len(s.open) - 1; last >= 0 && next.from <= s.open[last].to {
			s.open[last].to = max(s.open[last].to, next.to)
		} else {
			s.open = append(s.open, next)
		}
	}
	if len(s.open) == 0 || s.open[0] == (span{0, week}) {
		s = nil
	}
	return s, nil
}

// Hours returns what the schedule was made from.
func (s *Schedule) Hours() Hours {
	if s == nil {
		return Always
	}
	return s.hours
}

// Opens returns the first time from t on at which a send may start.
func (s *Schedule) Opens(t time.Time) time.Time {
	if s == nil {
		return t
	}
	return s.next(t, true)
}

// Closes returns the first time from t on at which none may. s must not be nil.
func (s *Schedule) Closes(t time.Time) time.Time { return s.next(t, false) }

func (s *Schedule) next(t time.Time, wantOpen bool) time.Time {
	for at := t.In(s.zone); ; {
		open, lasts := s.stateAt(at)
		if open == wantOpen {
			return at.In(t.Location())
		}
		if change := pace.NextChange(at); !change.IsZero() {
			lasts = min(lasts, change.Sub(at))
		}
		at = at.Add(lasts)
	}
}

// stateAt reports whether the schedule is open, and for at least how long it stays so on the clock.
func (s *Schedule) stateAt(t time.Time) (open bool, lasts time.Duration) {
	wall := pace.Wall(t)
	inWeek := wall.Sub(wall.Truncate(week)) // the zero time is a Monday
	for _, span := range s.open {
		switch {
		case inWeek < span.from:
			return false, span.from - inWeek
		case inWeek < span.to:
			return true, span.to - inWeek
		}
	}
	return false, week - inWeek
}

// After returns when the schedule, from t, will have been open for d. Past the first week, it
// leaves out changes of the clocks.
func (s *Schedule) After(t time.Time, d time.Duration) time.Time {
	if s == nil {
		return t.Add(d)
	}
	var weekly time.Duration
	for _, span := range s.open {
		weekly += span.to - span.from
	}
	t, d = t.AddDate(0, 0, 7*int(min(d/weekly, 10_000))), d%weekly
	for {
		t = s.Opens(t)
		closes := s.Closes(t)
		if closes.Sub(t) > d {
			return t.Add(d)
		}
		t, d = closes, d-closes.Sub(t)
	}
}
