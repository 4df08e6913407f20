package whatif

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/weir/weir/throttle"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func limitsOf(texts ...string) (all []throttle.Limits) {
	for _, text := range texts {
		all = append(all, must(throttle.Parse(text)))
	}
	return all
}

func read(csv string) (Traffic, error) { return ReadArrivals(strings.NewReader(csv)) }

func TestResults(t *testing.T) {
	for _, c := range []struct {
		limit, csv string
		want       Result
	}{
		{"10/s", "time,count\n0,110", Result{
			Delivered: 110, PeakBacklog: 100, MedianWait: 4.5, P99Wait: 9.9, WorstWait: 10, Drain: 10, Peaks: []Peak{{1, 19, 19}},
		}},
		{"10/s log", "time,count\n0.5,20", Result{Delivered: 20, PeakBacklog: 10, P99Wait: 1, WorstWait: 1, Drain: 1, Peaks: []Peak{{1, 10, 10}}}},
		// Windows follow the clock, not the first arrival.
		{"10/min fixed", "time,count\n2026-01-31 09:30:58,20", Result{
			Delivered: 20, PeakBacklog: 10, P99Wait: 2, WorstWait: 2, Drain: 2, Peaks: []Peak{{1, 10, 10}, {60, 20, 20}},
		}},
		// The cheap last message waits behind the dear one, and not behind those that can never pass.
		{"10/s fixed", "time,cost\n0,6\n0,11\n0,6\n0,12\n0,1", Result{
			Delivered: 3, NeverPass: 2, PeakBacklog: 2, MedianWait: 1, P99Wait: 1, WorstWait: 1, Drain: 1, Peaks: []Peak{{1, 2, 7}},
		}},
		{"1/s fixed", "time,cost\n0,2", Result{NeverPass: 1, Peaks: []Peak{{Seconds: 1}}}},
		{"unlimited", "time,count\n0,5\n3,7", Result{Delivered: 12, Peaks: []Peak{{1, 7, 7}}}},
	} {
		report := must(Run(t.Context(), must(read(c.csv)), limitsOf(c.limit), Terms{}))
		if diff := cmp.Diff(c.want, report.Results[0], cmpopts.IgnoreFields(Result{}, "Limit", "DeliveryRate", "Backlog", "Wait")); diff != "" {
			t.Errorf("%s on %q:\n%s", c.limit, c.csv, diff)
		}
		if len(report.Charts([]string{""})) == 0 {
			t.Errorf("%s on %q has no chart", c.limit, c.csv)
		}
	}
}

func TestMeasuresAgreeWithCounting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := limitsOf(rapid.SampledFrom([]string{"5/s", "5/s leaky", "5/s fixed", "5/s log", "5/s sliding", "5/s + 9/3s fixed"}).Draw(t, "limit"))
		traffic, at := Traffic{Start: origin}, time.Duration(0)
		for range rapid.IntRange(1, 60).Draw(t, "messages") {
			at += time.Duration(rapid.IntRange(0, 8).Draw(t, "gap")) * 100 * time.Millisecond
			traffic.Arrivals = append(traffic.Arrivals, Arrival{at, rapid.Int64Range(1, 6).Draw(t, "cost")})
		}
		p := must(playThrough(context.Background(), traffic, limits[0], Terms{}))
		backlog, most := 0, 0
		for i, a := range p.passed {
			waiting, within := 0, 0
			for j, b := range p.passed {
				if b.At <= a.At && p.sent[j] > a.At {
					waiting++
				}
				if p.sent[j] >= p.sent[i] && p.sent[j] < p.sent[i]+time.Second {
					within++
				}
			}
			backlog, most = max(backlog, waiting), max(most, within)
		}
		got := must(Run(context.Background(), traffic, limits, Terms{})).Results[0]
		if !slices.IsSorted(p.sent) || got.PeakBacklog != backlog || got.Peaks[0].Messages != most {
			t.Fatalf("got %+v, want a peak backlog of %d and at most %d in a second", got, backlog, most)
		}
	})
}

func TestPatterns(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		pattern Pattern
		want    []time.Duration
	}{
		{Pattern{Name: "steady", Rate: 4, For: time.Second}, []time.Duration{0, 250 * ms, 500 * ms, 750 * ms}},
		{Pattern{Name: " Burst", Size: 3}, []time.Duration{0, 0, 0}},
		{Pattern{Rate: 1, For: 2 * time.Second, Size: 2, Every: time.Second}, []time.Duration{0, 250 * ms, 250 * ms, 1000 * ms, 1250 * ms, 1250 * ms}},
		{Pattern{Name: "ramp", Rate: 4, For: time.Second}, []time.Duration{500 * ms, 866 * ms}},
	} {
		var got []time.Duration
		for _, a := range must(c.pattern.Traffic(limitsOf("1/s"))).Arrivals {
			got = append(got, a.At.Round(ms))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v arrives at %v, want %v", c.pattern, got, c.want)
		}
	}
}

func TestALimitAloneGivesABacklogInEightyColumns(t *testing.T) {
	for _, limit := range []string{"100/s", "0.5/s", "1/day", "5/10s", "20/s + 1000/day fixed", "3/ms", "10/365d leaky"} {
		for _, name := range []string{"steady", "burst", "spikes", "ramp"} {
			limits := limitsOf(limit)
			report := must(Run(t.Context(), must(Pattern{Name: name}.Traffic(limits)), limits, Terms{}))
			if r := report.Results[0]; r.PeakBacklog == 0 || r.Delivered != report.Messages {
				t.Errorf("%s under %s: %d of %d delivered, with a peak backlog of %d", name, limit, r.Delivered, report.Messages, r.PeakBacklog)
			}
			for _, line := range report.Charts([]string{"sliding-log"}) {
				if utf8.RuneCountInString(line) > 80 {
					t.Errorf("%s under %s has the line %q", name, limit, line)
				}
			}
		}
	}
}

func TestChart(t *testing.T) {
	r := Report{StepSeconds: 1, ArrivalRate: make([]float64, 40)}
	got := r.chart("Backlog", short, 2, []string{"A", "B"}, [][]float64{{0, 1, 800, 1500}, {100}})
	want := []string{
		"", "Backlog",
		"         1,500┤   ▇",
		"A             │ ▁██",
		"         1,500┤",
		"B             │▁",
		"              └┬─────────┬─────────┬─────────┬─────────",
		"               0s        10s       20s       30s",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAlgorithms(t *testing.T) {
	all, notes, err := Algorithms(limitsOf("200000/s burst=5")[0])
	want := limitsOf("200000/s burst=5", "200000/s leaky", "200000/s fixed", "200000/s sliding")
	if err != nil || !cmp.Equal(all, want) || len(notes) != 1 || !strings.Contains(notes[0], "sliding-log") {
		t.Errorf("got %v, %q, %v", all, notes, err)
	}
}

func TestBounds(t *testing.T) {
	limits := limitsOf("1/day")
	for _, p := range []Pattern{{Name: "burst", Size: MaxMessages + 1}, {Name: "steady", Rate: 1e15, For: day}, {For: day, Every: 1}} {
		if _, err := p.Traffic(limits); !errors.Is(err, errTooMany) {
			t.Errorf("%+v: got %v", p, err)
		}
	}
	traffic := must(Pattern{Name: "burst", Size: 20_000}.Traffic(limits))
	if _, err := Run(t.Context(), traffic, limits, Terms{}); err == nil || !strings.Contains(err.Error(), "50 years") {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, traffic, limits, Terms{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkMillionArrivals(b *testing.B) {
	all, _, _ := Algorithms(limitsOf("1000/s")[0])
	for name, limits := range map[string][]throttle.Limits{"one": all[:1], "five": all} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(Run(b.Context(), must(Pattern{Name: "ramp", Rate: 2000, For: 1000 * time.Second}.Traffic(limits)), limits, Terms{}))
			}
		})
	}
}
