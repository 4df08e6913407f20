package throttle_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/throttle"
)

func zoned(t failer, text, zone string) *throttle.Limiter {
	t.Helper()
	l, err := throttle.New(parse(t, text).In(zone))
	must(t, err)
	return l
}

func instant(t failer, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse("2006-01-02 15:04 -07:00", text)
	must(t, err)
	return parsed.UTC()
}

func TestWindowsFollowTheCalendar(t *testing.T) {
	const hour = time.Hour
	for _, c := range []struct {
		name, limit, zone, start string
		lengths                  []time.Duration
	}{
		{"spring", "5/day fixed", "America/New_York", "2030-03-09 00:00 -05:00", []time.Duration{day, 23 * hour, day}},
		{"autumn", "5/day fixed", "Europe/Ljubljana", "2030-10-26 00:00 +02:00", []time.Duration{day, 25 * hour, day}},
		{"no midnight", "5/day fixed", "America/Havana", "2030-03-09 00:00 -05:00", []time.Duration{day, 23 * hour, day}},
		{"two midnights", "5/day fixed", "America/Havana", "2030-11-02 00:00 -04:00", []time.Duration{day, 25 * hour, day}},
		{"the end of a leap year", "5/day fixed", "Europe/Ljubljana", "2040-12-30 00:00 +01:00", []time.Duration{day, day, day}},
		{"weeks", "5/week fixed", "Australia/Lord_Howe", "2030-03-25 00:00 +11:00", []time.Duration{7 * day, 7*day + hour/2, 7 * day}},
		{"February", "5/month", "", "2030-01-01 00:00 +00:00", []time.Duration{31 * day, 28 * day, 31 * day, 30 * day}},
		{"a leap year", "5/month", "America/New_York", "2031-12-01 00:00 -05:00", []time.Duration{31 * day, 31 * day, 29 * day, 31*day - hour}},
		{"hours stay in UTC", "5/h fixed", "Asia/Kolkata", "2030-01-01 00:00 +00:00", []time.Duration{hour, hour}},
	} {
		t.Run(c.name, func(t *testing.T) {
			l, begin := zoned(t, c.limit, c.zone), instant(t, c.start)
			backlog := int64(5*len(c.lengths) + 1)
			estimate, now := l.Estimate(begin, backlog, backlog), begin
			for _, length := range c.lengths {
				want(t, "resets", l.ResetsAt(now, 0), now.Add(length))
				want(t, "passed", offer(l, now, 10), 5)
				l = restore(t, l)
				want(t, "wait", l.Wait(now, 1), length)
				now = now.Add(length)
				want(t, "the last instant", l.Wait(now.Add(-1), 1), 1)
			}
			want(t, "estimate", estimate, now.Sub(begin))
		})
	}
}

func TestAChangeOfZoneGrantsNothing(t *testing.T) {
	for _, c := range []struct {
		zones string
		ends  time.Duration
	}{
		{"Asia/Tokyo", 39 * time.Hour}, // whose midnight is an hour away
		{"America/New_York", 29 * time.Hour},
		{"Europe/London", day},
		{"Asia/Tokyo America/New_York Asia/Tokyo UTC", day},
	} {
		l, now := limiter(t, "10/day fixed"), at(14*time.Hour)
		l.Take(now, 7)
		for zone := range strings.FieldsSeq(c.zones) {
			must(t, l.SetLimits(now, l.Limits().In(zone)))
			l = restore(t, l)
		}
		want(t, c.zones, offer(l, now, 10), 3)
		want(t, c.zones, now.Add(l.Wait(now, 1)), at(c.ends))
		want(t, c.zones, offer(l, at(c.ends), 20), 10)
		want(t, c.zones, l.Wait(at(c.ends), 1), day)
	}
}

func TestAnUnknownZoneIsRefused(t *testing.T) {
	if _, err := throttle.New(parse(t, "1/day fixed").In("Mars/Olympus")); err == nil || !strings.Contains(err.Error(), "Mars/Olympus") {
		t.Errorf("got %v", err)
	}
}
