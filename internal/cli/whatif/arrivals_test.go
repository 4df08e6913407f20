package whatif

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestFilesAsSaved(t *testing.T) {
	want := []Arrival{{0, 5}, {0, 5}, {1500 * time.Millisecond, 1}, {90 * time.Second, 1000}}
	rows := func(times ...string) string {
		return "time;count;cost\n" + times[0] + ";2;5\n" + times[1] + "\n" + times[2] + ";1;1000\n"
	}
	for _, csv := range []string{
		"time,count,cost\n0,2,5\n1.5,1,1\n90,1,1000\n",
		"\ufeffMonday's traffic,,\r\n,,\r\n Cost ,TIME,Count,tenant\r\n1000,90,,a\r\n,,\r\n5,0,2.0,a\r\n0,1.500,1,b\r\n7,3,0,b\r\n",
		"sep=|\ntime|count|cost|\n0|2|5|\n1.5\n90|1|1 000",
		"Time (ms)\tcount\tcost\r0\t2\t5\r1500\t\t\r90000\t1\t1000",
		rows("0", "1,5", "90,000"),
		rows("1 000", "1.001,5", "1,090.0"),
		rows("0E+00", "1,5E+00", "9e1"),
		rows("0s", "1500ms", "1 min 30 s"),
		rows("11:00:00", "11:00:01,5", "11:01:30"),
		rows("1769851800", "1769851801.5", "1769851890"),
		rows("1769851800000", "1769851801500", "1769851890000"),
		rows("2026-01-31T09:30:00Z", "2026-01-31T10:30:01.5+01:00", "2026-01-31 09:31:30+00"),
		rows("31.01.2026 09:30", "1/31/2026 9:30:01.5 AM", "31/01/2026 09:31:30"),
	} {
		if got, err := read(csv); err != nil || !slices.Equal(got.Arrivals, want) {
			t.Errorf("%q: got %v, %v", csv, got.Arrivals, err)
		}
	}
}

func TestIgnoredColumnIsNamed(t *testing.T) {
	if got := must(read("time,cuont\n0,5")).Notes; len(got) != 1 || !strings.Contains(got[0], `"cuont"`) {
		t.Errorf("got %q", got)
	}
}

func TestWrongFilesNameLineAndCause(t *testing.T) {
	for csv, want := range map[string]string{
		"0\n1\n":                        "no header row",
		"time\n":                        "no arrivals",
		"time,seconds\n0,0":             "line 1: the columns",
		"date,time\n2026-01-31,9:30:00": "line 1: the date is in a column of its own",
		"title\ntime\n1\nsoon":          `line 4: the time "soon" is not seconds`,
		"time,count\n,3":                `line 2: the time ""`,
		"time\n-1s":                     "line 2: the time \"-1s\" is not from 0",
		"time\n1,5":                     "line 2: cell 2 is under no heading",
		"time;count\n1;1\n1,500;1":      `line 3: the time "1,500" could be a decimal or thousands`,
		"time;count\n0,5;1\n1.500;1":    `line 3: the time "1.500" could be a decimal or thousands`,
		"time\n01/02/2026 09:30":        "could have the day or the month first",
		"time\n1.76985E+09":             "a spreadsheet rounded",
		"time\n01:30":                   "could be hours and minutes",
		"time\n46053.39\n46053.4":       "line 2: the times could be seconds or a spreadsheet's day numbers",
		"time\n5\n2026-01-31 09:30":     "on line 2 mix a timestamp with an offset",
		"time\n1900-01-01":              "1970 to 2099",
		"time\n1970-01-01\n2099-01-01":  "more than 50 years",
		"time,count\n0,1.000":           `line 2: the count "1.000" could be a decimal or thousands`,
		"time,cost\n0,-1":               "line 2: the cost",
		"time,count\n0,5000001":         "line 2: the traffic has more than 5,000,000",
		"time\n\"0":                     "line 2: ",
	} {
		if _, err := read(csv); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", csv, err, want)
		}
	}
}

func FuzzReadArrivals(f *testing.F) {
	for _, seed := range []string{"0,2,5", "\"1.001,5\"", "1m30s\n11:00:00", "2026-01-31 09:30:00\n1769851801.5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rows string) {
		traffic, err := read("time,tenant,cost\n" + rows)
		if err != nil {
			return
		}
		if report, err := Run(t.Context(), traffic, limitsOf("unlimited"), Terms{}); err != nil || report.Results[0].Delivered != len(traffic.Arrivals) {
			t.Errorf("got %+v, %v", report, err)
		}
	})
}
