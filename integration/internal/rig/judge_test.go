package rig

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/checker"
)

func at(second int64, id string) checker.Request {
	return checker.Request{At: time.Unix(second, 0), Tenant: "acme", ID: id, Key: id, Accepted: true}
}

func TestOnlyWhatACrashLeftUncommittedMayRepeat(t *testing.T) {
	crash := Crash{[]string{"acme"}, time.Unix(10, 0), time.Unix(20, 0)}
	for name, c := range map[string]struct {
		requests  []checker.Request
		explained bool
	}{
		"uncommitted":        {[]checker.Request{at(15, "1"), at(30, "1")}, true},
		"on its way":         {[]checker.Request{at(15, "1"), at(25, "2"), at(30, "1"), at(31, "2")}, true},
		"committed":          {[]checker.Request{at(9, "1"), at(30, "1")}, false},
		"sent after the end": {[]checker.Request{at(25, "1"), at(26, "2"), at(30, "2")}, false},
		"repeated twice":     {[]checker.Request{at(15, "1"), at(16, "2"), at(30, "1"), at(31, "2"), at(32, "2")}, false},
	} {
		if err := errors.Join(CheckRepeats(checker.History{Requests: c.requests}, crash)...); (err == nil) != c.explained {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyWhatWasInFlightMayArriveBeyondTheLimit(t *testing.T) {
	for algorithm, most := range map[checker.Algorithm]int{
		checker.TokenBucket: 4, checker.LeakyBucket: 2, checker.FixedWindow: 4, checker.SlidingLog: 4, checker.SlidingWindow: 4,
	} {
		var h checker.History
		for n := 1; n <= most+1; n++ {
			h.Requests = append(h.Requests, at(30, strconv.Itoa(n)))
			err := CheckLimit(h, checker.Limit{Algorithm: algorithm, Count: 3, Period: time.Minute, Burst: 3}, 1, checker.Scope{})
			if (err == nil) != (n <= most) {
				t.Errorf("algorithm %d, %d at once: %v", algorithm, n, err)
			}
		}
	}
}
