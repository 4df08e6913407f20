package cli

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weir/weir/internal/cli/whatif"
)

func TestSimulate(t *testing.T) {
	p := &pool{t: t}
	text := p.ok("simulate 100/s --compare")
	contains(t, text, "Delivery rate", "Backlog", "Wait", "token  leaky  fixed  log", "Most in any 1s  199    101    199    100")
	for line := range strings.Lines(text) {
		if utf8.RuneCountInString(line) > 81 {
			t.Errorf("%q is wider than 80 columns", line)
		}
	}

	file := p.file("arrivals.csv", "time;count;cost\n0,5;4;5\n")
	r := asJSON[whatif.Report](p, "simulate", "--arrivals", file, "10/s fixed", "4/s log")
	if a, b := r.Results[0], r.Results[1]; a.Delivered != 4 || a.WorstWait != 0.5 || b.NeverPass != 4 {
		t.Errorf("got %+v", r.Results)
	}
	contains(t, p.ok("simulate 10/s --pattern burst --size 4 --cost 5"), "in cost")

	// A login code every ten minutes from midnight, under hours that open at 09:00.
	night := asJSON[whatif.Report](p, "simulate 1/s --pattern steady --rate 6/h --for 24h --hours 9-21 --ttl 25m --timezone asia/tokyo").Results[0]
	if night.Delivered != 74 || night.Expired != 70 || night.NeverPass != 0 || night.PeakBacklog != 3 {
		t.Errorf("got %+v", night)
	}
	month := asJSON[whatif.Report](p, "simulate 10/month --pattern burst --size 31 --timezone America/New_York").Results[0]
	equal(t, "hours from January to April", month.Drain/3600, (31+28+31)*24-1)

	p.fails("quote one", "simulate 100/s leaky")
	p.fails("takes one limit", "simulate 1/s 2/s --compare")
	p.fails("single COUNT/PERIOD", "simulate 1/s+9/min --compare")
	p.fails("at most 5", "simulate 1/s 2/s 3/s 4/s 5/s 6/s")
	p.fails("is not a rate", "simulate 1/s --rate 150")
	p.fails("not above 0", "simulate 1/s --for 0")
	p.fails("no --size", "simulate 1/s --pattern steady --size 3")
	p.fails("--rate is for a pattern", "simulate 1/s --rate 1/s --arrivals", file)
	p.fails("5,000,000", "simulate 1/s --pattern burst --size 5000001")
}
