// Package whatif plays one tenant's traffic through the real limiters, in virtual time and FIFO
// order, to a sink that answers at once.
package whatif

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/throttle"
)

// The most that Run takes.
const (
	MaxMessages = 5_000_000
	MaxLimits   = 5
	// MaxCost keeps the sum of all costs within an int64.
	MaxCost = 1_000_000_000_000

	horizon = 50 * 365 * day
	day     = 24 * time.Hour
)

var (
	errTooMany = fmt.Errorf("the traffic has more than %s messages: simulate a part of it", humanize.Comma(MaxMessages))
	errTooLong = errors.New("the traffic lasts more than 50 years")
)

// Arrival is one message.
type Arrival struct {
	// At counts from the traffic's Start.
	At   time.Duration
	Cost int64
}

// Traffic is at least one arrival, in order.
type Traffic struct {
	Description string
	// Start places the arrivals against windows, which are aligned to UTC.
	Start    time.Time
	Arrivals []Arrival
	// Notes say what was left out of the input.
	Notes []string
}

// Report is the same traffic under each of several limits. Every series has one value per step.
type Report struct {
	Traffic     string    `json:"traffic"`
	Messages    int       `json:"messages"`
	StepSeconds float64   `json:"step_seconds"`
	ArrivalRate []float64 `json:"arrivals_per_second"`
	Results     []Result  `json:"results"`
}

// Result is what one limit made of the traffic. Waits are those of delivered messages.
type Result struct {
	Limit     string `json:"limit"`
	Delivered int    `json:"delivered"`
	// NeverPass counts the messages that cost more than a window's count, and become dead letters.
	NeverPass   int     `json:"never_pass"`
	PeakBacklog int     `json:"peak_backlog"`
	MedianWait  float64 `json:"median_wait_seconds"`
	P99Wait     float64 `json:"p99_wait_seconds"`
	WorstWait   float64 `json:"worst_wait_seconds"`
	// Drain runs from the last arrival to the last send.
	Drain float64 `json:"drain_seconds"`
	// Peaks are for one second and each period in any of the limits, shortest first.
	Peaks []Peak `json:"most_sent"`

	DeliveryRate []float64 `json:"delivered_per_second"`
	// Backlog is the largest in each step, and Wait the longest of the messages sent in it.
	Backlog []float64 `json:"backlog"`
	Wait    []float64 `json:"wait_seconds"`
}

// Peak is the most messages, and the most cost, sent in any span of that length.
type Peak struct {
	Seconds  float64 `json:"period_seconds"`
	Messages int     `json:"messages"`
	Cost     int64   `json:"cost"`
}

// Algorithms returns the limit's count and period under each algorithm that can enforce them,
// and why any other cannot.
func Algorithms(given throttle.Limits) (all []throttle.Limits, notes []string, err error) {
	if len(given) != 1 {
		return nil, nil, fmt.Errorf("%q is not a single COUNT/PERIOD: write out the limits to compare", given)
	}
	for algorithm := throttle.TokenBucket; algorithm <= throttle.SlidingWindow; algorithm++ {
		limit := given[0]
		if limit.Algorithm = algorithm; algorithm != throttle.TokenBucket {
			limit.Burst = 0
		}
		if _, err := throttle.New(throttle.Limits{limit}); err != nil {
			notes = append(notes, "left out "+err.Error())
		} else {
			all = append(all, throttle.Limits{limit})
		}
	}
	return all, notes, nil
}

// Run plays the traffic once for each of limits, from a fully recovered limiter.
func Run(ctx context.Context, traffic Traffic, limits []throttle.Limits) (Report, error) {
	if len(limits) > MaxLimits {
		return Report{}, fmt.Errorf("at most %d limits fit side by side", MaxLimits)
	}
	lastArrival := traffic.Arrivals[len(traffic.Arrivals)-1].At
	end := lastArrival
	plays := make([]play, len(limits))
	for i, l := range limits {
		var err error
		if plays[i], err = playThrough(ctx, traffic, l); err != nil {
			return Report{}, err
		}
		end = max(end, plays[i].lastSend)
	}
	axis := axisFor(end)
	report := Report{
		Traffic: traffic.Description, Messages: len(traffic.Arrivals), StepSeconds: axis.step.Seconds(),
		ArrivalRate: axis.rate(len(traffic.Arrivals), func(i int) time.Duration { return traffic.Arrivals[i].At }),
	}
	for i, p := range plays {
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		result := p.measure(axis, periods(limits))
		result.Limit, result.NeverPass = limits[i].String(), report.Messages-result.Delivered
		result.Drain = max(p.lastSend-lastArrival, 0).Seconds()
		report.Results = append(report.Results, result)
	}
	return report, nil
}

func periods(limits []throttle.Limits) []time.Duration {
	all := []time.Duration{time.Second}
	for _, l := range slices.Concat(limits...) {
		all = append(all, l.Period)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// play holds the messages that passed, and when each was sent.
type play struct {
	passed   []Arrival
	sent     []time.Duration
	lastSend time.Duration
}

func playThrough(ctx context.Context, traffic Traffic, limits throttle.Limits) (play, error) {
	limiter, err := throttle.New(limits)
	if err != nil {
		return play{}, err
	}
	p := play{passed: traffic.Arrivals, sent: make([]time.Duration, 0, len(traffic.Arrivals))}
	for i, a := range traffic.Arrivals {
		if i%(1<<16) == 0 && ctx.Err() != nil {
			return play{}, ctx.Err()
		}
		now := max(p.lastSend, a.At)
		wait := limiter.Take(traffic.Start.Add(now), a.Cost)
		for ; wait > 0 && wait != throttle.Never; wait = limiter.Take(traffic.Start.Add(now), a.Cost) {
			if wait > horizon-now {
				return play{}, fmt.Errorf("under %q the backlog takes more than 50 years to drain", limits)
			}
			now += wait
		}
		// passed is the traffic itself until a message is missing from it.
		whole := len(p.sent) == i
		switch {
		case wait == throttle.Never && whole:
			p.passed = slices.Clone(traffic.Arrivals[:i])
		case wait == 0 && !whole:
			p.passed = append(p.passed, a)
		}
		if wait == 0 {
			p.sent, p.lastSend = append(p.sent, now), now
		}
	}
	return p, nil
}
