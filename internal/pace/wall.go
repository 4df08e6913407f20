package pace

import (
	"sync"
	"time"
)

// zones holds those that were found. There are only so many.
var zones sync.Map

// Zone is time.LoadLocation, which reads a file, done once for each name.
func Zone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil //nolint:forcetypeassert // nothing else is stored
	}
	zone, err := time.LoadLocation(name)
	if err == nil {
		zones.Store(name, zone)
	}
	return zone, err
}

// Wall returns what a clock in t's location reads at t, as a time in UTC.
func Wall(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// Reach returns the first time from t on at which Wall is wall or later. A clock that is set forward
// may never read wall itself, and one that is set back may read it twice.
func Reach(t, wall time.Time) time.Time {
	for {
		at, change := t.Add(max(wall.Sub(Wall(t)), 0)), NextChange(t)
		if change.IsZero() || at.Before(change) {
			return at
		}
		t = change
	}
}

// NextChange returns a time after t before which the clocks of its location are not set, or zero
// if they never will be.
func NextChange(t time.Time) time.Time {
	_, end := t.ZoneBounds()
	if !end.IsZero() && !end.After(t) { // as on the last day of a leap year
		return t.Add(time.Hour)
	}
	return end
}
