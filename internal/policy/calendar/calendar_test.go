package calendar

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/throttle"
)

var spellings = map[Hours][]string{
	"09:00-20:00":                          {"9-20", " 9:00 – 20:00 ", "9am to 8 PM", "daily 9.00-20.00", "Mon-Sun 09:00-20:00"},
	"Mon-Fri 09:00-17:30":                  {"mon - fri: 9:00-17:30", "Weekdays 9am-5:30pm", "Monday to Friday, 09:00-17:30", "Mo,Tu,Wed,Thurs and Fri 9-17:30"},
	"22:00-06:00":                          {"22-6", "10pm-6am"},
	"09:00-05:00":                          {"9am-5am"},
	"Sat-Sun 00:00-24:00":                  {"weekends", "Sat,Sun 0:00-0:00"},
	"Mon,Fri-Sun 18:00-24:00":              {"Fri-Mon 18:00-00:00"},
	"Sat 09:00-12:00, Sat 13:00-17:00":     {"Saturdays 9-12 13-17"},
	"Sat 10:00-14:00, Mon-Sun 20:00-21:00": {"sat 10-14; daily 20-21"},
	"Mon-Fri 09:00-20:00, Sat 10:00-14:00": {"Mon-Fri 9-20 + Sat 10-14"},
	Always:                                 {" Always", "24/7"},
}

var refusals = map[string]string{
	"": "not hours", "soon": "not hours", "9": "not hours", "Mon-Xyz 9-17": "not hours", "9-5": "ambiguous", "9:00-5:00": "ambiguous",
	"9-5pm": "ambiguous", "09:00-09:00": "same time", "09:00-25:00": "24:00", "9:75-17:00": "24:00", "13pm-2am": "24:00",
	"9-17 Mon-Fri": "days first", "9-170": "not hours", strings.Repeat("9-17,", 15): "more than 14", strings.Repeat("x", 600): "longer",
}

func TestParseHours(t *testing.T) {
	for want, texts := range spellings {
		for _, text := range append(texts, string(want)) {
			if got, err := ParseHours(text); got != want || err != nil {
				t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
			}
		}
	}
	for text, cause := range refusals {
		if got, err := ParseHours(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %q, %v; want an error with %q", text, got, err, cause)
		}
	}
}

func FuzzParseHours(f *testing.F) {
	for _, texts := range spellings {
		f.Add(texts[0])
	}
	for text := range refusals {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseZone(text)
		hours, err := ParseHours(text)
		if err != nil {
			return
		}
		if again, err := ParseHours(string(hours)); again != hours || err != nil {
			t.Fatalf("%q gave %q, which reads back as %q, %v", text, hours, again, err)
		}
		now := time.Date(2030, 3, 30, 12, 0, 0, 0, time.UTC)
		if opens := schedule(t, hours, "Europe/Ljubljana").Opens(now); opens.Before(now) || opens.Sub(now) > 2*week {
			t.Fatalf("%q opens at %s", hours, opens)
		}
	})
}

func TestParseZone(t *testing.T) {
	for text, want := range map[string]Zone{
		"America/New_York": "America/New_York", " america / new york ": "America/New_York", "EUROPE/ISLE_OF_MAN": "Europe/Isle_of_Man",
		"us/pacific": "US/Pacific", "utc": "UTC", "etc/gmt+5": "Etc/GMT+5", "japan": "Japan", "America/Port-au-Prince": "America/Port-au-Prince",
		"America/Argentina/Buenos_Aires": "America/Argentina/Buenos_Aires",
		"":                               "", "Local": "", "EST": "", "+02:00": "", "Mars/Olympus": "", "../etc": "", "Europe": "",
	} {
		if got, err := ParseZone(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}

func schedule(t *testing.T, hours Hours, zone Zone) *Schedule {
	t.Helper()
	s, err := NewSchedule(hours, zone)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestOpeningAndClosing(t *testing.T) {
	// In 2030, Ljubljana's clocks go from 02:00 to 03:00 on Sunday 31 March, and back on Sunday 27 October.
	const layout = "01-02 15:04 -07"
	for _, c := range []struct {
		hours               Hours
		from, opens, closes string
	}{
		{"Mon-Fri 09:00-20:00", "03-29 19:59 +01", "03-29 19:59 +01", "03-29 20:00 +01"},
		{"Mon-Fri 09:00-20:00", "03-29 20:00 +01", "04-01 09:00 +02", "04-01 20:00 +02"},
		{"Fri 22:00-06:00", "03-30 05:00 +01", "03-30 05:00 +01", "03-30 06:00 +01"},
		{"Sun 22:00-06:00", "03-30 05:00 +01", "03-31 22:00 +02", "04-01 06:00 +02"},
		{"02:30-04:00", "03-31 00:00 +01", "03-31 03:00 +02", "03-31 04:00 +02"},
		{"02:15-02:45", "03-31 00:00 +01", "04-01 02:15 +02", "04-01 02:45 +02"},
		{"02:15-02:45", "10-27 02:50 +02", "10-27 02:15 +01", "10-27 02:45 +01"},
		{"09:00-12:00, 11:00-14:00", "10-27 00:00 +02", "10-27 09:00 +01", "10-27 14:00 +01"},
	} {
		s := schedule(t, c.hours, "Europe/Ljubljana")
		from, err := time.Parse("2006 "+layout, "2030 "+c.from)
		opens := s.Opens(from).In(s.zone)
		if got := [2]string{opens.Format(layout), s.Closes(opens).Format(layout)}; err != nil || got != [2]string{c.opens, c.closes} {
			t.Errorf("%s from %s: %q, %v", c.hours, c.from, got, err)
		}
	}
	if schedule(t, "00:00-12:00, 12:00-24:00", "") != nil {
		t.Error("hours that never close have a schedule")
	}
}

func TestAnEstimateIsWithinATenthOfARealRun(t *testing.T) {
	now := time.Date(2030, 1, 11, 18, 0, 0, 0, time.UTC)
	for _, hours := range []Hours{"Mon-Fri 09:00-20:00", "22:00-02:00", "Wed 10:00-10:10"} {
		for _, text := range []string{"1/min", "20/h log", "1/s + 100/day fixed", "1/min + 1000/month", "500/day burst=50", "10/min fixed + 900/week fixed"} {
			for _, messages := range []int64{1, 100, 3000} {
				limits, err := throttle.Parse(text)
				if err != nil {
					t.Fatal(err)
				}
				s := schedule(t, hours, "")
				l, _ := throttle.New(limits)
				estimate, at := s.Estimate(l, now, messages, messages), now
				l, _ = throttle.New(limits)
				for sent := int64(0); sent < messages; {
					at = s.Opens(at)
					wait := l.Take(at, 1)
					if at = at.Add(wait); wait == 0 {
						sent++
					}
				}
				if took := at.Sub(now); (estimate - took).Abs() > took/10 {
					t.Errorf("%d under %s in %s: estimated %s, took %s", messages, text, hours, estimate, took)
				}
			}
		}
	}
}

func TestAfterCountsOnlyOpenTime(t *testing.T) {
	friday := time.Date(2030, 1, 11, 18, 0, 0, 0, time.UTC)
	if got := schedule(t, "Mon-Fri 09:00-20:00", "").After(friday, 58*time.Hour); got != friday.Add(10*day-8*time.Hour) {
		t.Errorf("58 hours end at %s", got)
	}
}
