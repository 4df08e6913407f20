package calendar

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Hours is when in the week sends may start, such as "Mon-Fri 09:00-20:00, Sat 10:00-14:00".
type Hours string

// Always lifts the hours of a rule below.
const Always Hours = "always"

const (
	maxTextBytes = 512
	maxShifts    = 14
	day          = 24 * time.Hour
	week         = 7 * day
	everyDay     = 1<<7 - 1
)

// shift is the same span on each of some days, Monday being the lowest bit. It belongs to the day
// on which it starts, and may end on the next.
type shift struct {
	days     uint8
	from, to time.Duration
}

var (
	dayNames  = []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}
	dayGroups = map[string]uint8{"weekdays": 0b11111, "weekends": 0b1100000, "weekend": 0b1100000, "daily": everyDay}

	dash      = regexp.MustCompile(`\s*(?:[-–—]|\bto\b)\s*`)
	separator = regexp.MustCompile(`^(?:[\s,;+&:]|and\b)+`)
	dayRange  = regexp.MustCompile(`^([a-z]+)\.?(?:-([a-z]+)\.?)?`)
	timeRange = regexp.MustCompile(`^(\d{1,2})(?:[:.](\d\d))?\s*(am|pm)?-(\d{1,2})(?:[:.](\d\d))?(?:\s*(am|pm))?\b`)

	errHours = errors.New("is not hours such as 09:00-20:00, 'Mon-Fri 09:00-20:00, Sat 10:00-14:00' or always")
)

// ParseHours reads hours as people type them, and spells them one way.
func ParseHours(text string) (Hours, error) {
	shifts, err := parseShifts(text)
	if err != nil || shifts == nil {
		return Always, err
	}
	parts := make([]string, len(shifts))
	for i, s := range shifts {
		if parts[i] = s.String(); s.days == everyDay && (i == 0 || shifts[i-1].days == everyDay) {
			parts[i] = strings.TrimPrefix(parts[i], "Mon-Sun ")
		}
	}
	if spelled := strings.Join(parts, ", "); len(spelled) <= maxTextBytes {
		return Hours(spelled), nil
	}
	return Always, fmt.Errorf("is longer than %d bytes", maxTextBytes)
}

// UnmarshalText spells hours as ParseHours does. It keeps any other text, for a check to refuse.
func (h *Hours) UnmarshalText(text []byte) error { return respell(h, text, ParseHours) }

func parseShifts(text string) (shifts []shift, err error) {
	if len(text) > maxTextBytes {
		return nil, fmt.Errorf("is longer than %d bytes", maxTextBytes)
	}
	rest := dash.ReplaceAllString(strings.ToLower(strings.Join(strings.Fields(text), " ")), "-")
	if rest == string(Always) || rest == "24/7" {
		return nil, nil
	}
	// Spans with no days before them have those of the span before.
	named, days := uint8(0), uint8(everyDay)
	for rest != "" {
		m := timeRange.FindStringSubmatch(rest)
		if m != nil {
			if named != 0 {
				days, named = named, 0
			}
			s, err := shiftOf(days, m[1:4], m[4:])
			if err != nil {
				return nil, err
			}
			shifts = append(shifts, s)
		} else if m = dayRange.FindStringSubmatch(rest); m != nil && daysOf(m[1], m[2]) != 0 {
			named |= daysOf(m[1], m[2])
		} else {
			return nil, errHours
		}
		rest = separator.ReplaceAllString(rest[len(m[0]):], "")
	}
	switch {
	case named != 0 && shifts == nil:
		return []shift{{named, 0, day}}, nil
	case named != 0:
		return nil, errors.New("has days with no hours after them: write the days first, as in Mon-Fri 09:00-20:00")
	case shifts == nil:
		return nil, errHours
	case len(shifts) > maxShifts:
		return nil, fmt.Errorf("has more than %d spans", maxShifts)
	}
	return shifts, nil
}

// daysOf returns 0 unless both name days, or the first does and the last is empty.
func daysOf(first, last string) (days uint8) {
	if last == "" {
		if group, ok := dayGroups[first]; ok {
			return group
		}
		last = first
	}
	index := func(name string) int {
		return slices.IndexFunc(dayNames, func(full string) bool { return len(name) > 1 && strings.HasPrefix(full+"s", name) })
	}
	from, to := index(first), index(last)
	if from < 0 || to < 0 {
		return 0
	}
	for ; from != to; from = (from + 1) % 7 {
		days |= 1 << from
	}
	return days | 1<<to
}

// shiftOf takes the hour, minute and am or pm of each end.
func shiftOf(days uint8, from, to []string) (shift, error) {
	s := shift{days, timeOfDay(from), timeOfDay(to)}
	bare := func(t []string) bool { return t[2] == "" && t[0][0] != '0' }
	switch {
	case s.from < 0 || s.to < 0 || s.from == day:
		return s, errors.New("has a time that is not from 00:00 to 24:00")
	case (from[2] == "") != (to[2] == ""), bare(from) && bare(to) && 0 < s.to && s.to < s.from && s.from < 13*time.Hour:
		return s, errors.New("is ambiguous: write 09:00-17:00 or 9am-5pm, and 09:00-05:00 for hours that cross midnight")
	case s.to == 0:
		s.to = day
	case s.from == s.to:
		return s, errors.New("starts and ends at the same time: write 00:00-24:00 for a whole day")
	case s.to < s.from:
		s.to += day
	}
	return s, nil
}

// timeOfDay is negative if there is no such time.
func timeOfDay(parts []string) time.Duration {
	hour, _ := strconv.Atoi(parts[0])
	minute, _ := strconv.Atoi(parts[1]) // 0 if absent
	if parts[2] != "" {
		if hour < 1 || hour > 12 {
			return -1
		}
		if hour %= 12; parts[2] == "pm" {
			hour += 12
		}
	}
	if t := time.Duration(hour*60+minute) * time.Minute; minute < 60 && t <= day {
		return t
	}
	return -1
}

func (s shift) String() string {
	clock := func(t time.Duration) string {
		if t > day {
			t -= day
		}
		return fmt.Sprintf("%02d:%02d", t/time.Hour, t%time.Hour/time.Minute)
	}
	name := func(i int) string { return time.Weekday((i + 1) % 7).String()[:3] }
	var runs []string
	for i := 0; i < 7; i++ {
		first := i
		for s.days&(1<<i) != 0 {
			i++
		}
		switch i - first {
		case 0:
		case 1:
			runs = append(runs, name(first))
		default:
			runs = append(runs, name(first)+"-"+name(i-1))
		}
	}
	return strings.Join(runs, ",") + " " + clock(s.from) + "-" + clock(s.to)
}
