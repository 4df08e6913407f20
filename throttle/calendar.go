package throttle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/pace"
)

// In returns the limits with their fixed windows of a day or more in that time zone, such as
// "America/New_York". Those days then have 23 or 25 hours where the clocks change. A program that
// may run where no zones are installed should import time/tzdata.
func (ls Limits) In(zone string) Limits {
	if zone == "UTC" {
		zone = ""
	}
	if !slices.ContainsFunc(ls, func(l Limit) bool { return l.takesZone() && l.Zone != zone }) {
		return ls
	}
	moved := slices.Clone(ls)
	for i := range moved {
		if moved[i].takesZone() {
			moved[i].Zone = zone
		}
	}
	return moved
}

func (l Limit) takesZone() bool { return l.Algorithm == FixedWindow && l.Period >= day }

// onCalendar reports whether the limit's windows may differ in length.
func (l Limit) onCalendar() bool { return l.Monthly || l.Zone != "" }

func (l Limit) validateZone() error {
	if !l.takesZone() {
		return errors.New("only a fixed window of a day or more has a time zone")
	}
	if _, err := pace.Zone(l.Zone); err != nil {
		return fmt.Errorf("load the time zone: %w", err)
	}
	return nil
}

// windowEnd returns the end of now's fixed window, or of the one that many further on.
func (l Limit) windowEnd(now, further int64) int64 {
	zone, _ := pace.Zone(l.Zone) // the limit is valid
	t := time.Unix(0, now).In(zone)
	wall := pace.Wall(t)
	if l.Monthly {
		wall = time.Date(wall.Year(), wall.Month()+1+time.Month(further), 1, 0, 0, 0, 0, time.UTC)
	} else {
		wall = wall.Add(l.periodLeft(max(wall.UnixNano(), 0)) + time.Duration(further)*l.Period)
	}
	if near := wall.Add(-2 * day).In(zone); near.After(t) {
		t = near
	}
	return pace.Reach(t, wall).UnixNano()
}

// rezoned keeps a window open until the new zone's first turn that is no earlier than the window
// was due to end. No window is then cut short, so the change grants nothing.
func (w window) rezoned(old, next Limit, now int64) window {
	if w.current == 0 {
		return window{}
	}
	if w.ends == 0 {
		w.due = now + int64(old.windowLeft(now))
	}
	w.ends = next.windowEnd(max(w.due-1, now), 0)
	return w
}
