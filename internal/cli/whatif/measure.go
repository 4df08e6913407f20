package whatif

import (
	"cmp"
	"slices"
	"time"
)

// maxSteps is how many columns a chart has room for.
const maxSteps = 64

// axis cuts the time from the traffic's start into equal steps.
type axis struct {
	step  time.Duration
	steps int
}

// axisFor takes the shortest round step with which the axis reaches end.
func axisFor(end time.Duration) axis {
	for _, ladder := range []struct {
		unit  time.Duration
		rungs []time.Duration
	}{
		{time.Millisecond, []time.Duration{1, 2, 5, 10, 20, 25, 50, 100, 200, 250, 500}},
		{time.Second, []time.Duration{1, 2, 3, 5, 10, 15, 20, 30}},
		{time.Minute, []time.Duration{1, 2, 3, 5, 10, 15, 20, 30}},
		{time.Hour, []time.Duration{1, 2, 3, 4, 6, 12}},
		{day, []time.Duration{1, 2, 3, 5, 10, 20, 30, 50, 100, 200}},
	} {
		for _, rung := range ladder.rungs {
			if step := rung * ladder.unit; end/step < maxSteps {
				return axis{step, int(end/step) + 1}
			}
		}
	}
	return axis{365 * day, int(end/(365*day)) + 1}
}

// rate returns, for each step, how many of n events fall in it per second.
func (a axis) rate(n int, at func(int) time.Duration) []float64 {
	series := make([]float64, a.steps)
	for i := range n {
		series[at(i)/a.step]++
	}
	for i := range series {
		series[i] /= a.step.Seconds()
	}
	return series
}

func (p play) measure(a axis, periods []time.Duration) Result {
	r := Result{
		Delivered: len(p.sent), Expired: len(p.expired), Backlog: p.withExpired().backlog(a), Wait: make([]float64, a.steps),
		DeliveryRate: a.rate(len(p.sent), func(i int) time.Duration { return p.sent[i] }),
	}
	r.PeakBacklog = int(slices.Max(r.Backlog))
	waits := make([]time.Duration, len(p.sent))
	for i, at := range p.sent {
		waits[i] = at - p.passed[i].At
		r.Wait[at/a.step] = max(r.Wait[at/a.step], waits[i].Seconds())
	}
	slices.Sort(waits)
	r.MedianWait, r.P99Wait, r.WorstWait = percentile(waits, 50), percentile(waits, 99), percentile(waits, 100)
	for _, period := range periods {
		r.Peaks = append(r.Peaks, p.peak(period))
	}
	return r
}

// percentile is in seconds, by nearest rank.
func percentile(sorted []time.Duration, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*percent+99)/100-1].Seconds()
}

// withExpired has the expired messages too, as if each were sent when it overflowed.
func (p play) withExpired() play {
	if len(p.expired) == 0 {
		return p
	}
	all := play{passed: slices.Clone(p.passed), sent: slices.Clone(p.sent)}
	for _, at := range p.expired {
		all.passed, all.sent = append(all.passed, Arrival{At: at}), append(all.sent, at+p.ttl)
	}
	slices.SortFunc(all.passed, func(a, b Arrival) int { return cmp.Compare(a.At, b.At) })
	slices.Sort(all.sent)
	return all
}

// backlog returns the most messages waiting in each step. One that is sent as it arrives never waits.
func (p play) backlog(a axis) []float64 {
	series := make([]float64, a.steps)
	arrived, sent := 0, 0
	for step := range series {
		// The backlog is largest at the step's start or at an arrival.
		for now := time.Duration(step) * a.step; now < time.Duration(step+1)*a.step; now = p.passed[arrived].At {
			for arrived < len(p.passed) && p.passed[arrived].At <= now {
				arrived++
			}
			for sent < len(p.sent) && p.sent[sent] <= now {
				sent++
			}
			series[step] = max(series[step], float64(arrived-sent))
			if arrived == len(p.passed) {
				break
			}
		}
	}
	return series
}

// peak looks at spans that hold their start and not their end.
func (p play) peak(period time.Duration) Peak {
	most := Peak{Seconds: period.Seconds()}
	first, cost := 0, int64(0)
	for i, at := range p.sent {
		for cost += p.passed[i].Cost; at-p.sent[first] >= period; first++ {
			cost -= p.passed[first].Cost
		}
		most.Messages, most.Cost = max(most.Messages, i-first+1), max(most.Cost, cost)
	}
	return most
}
