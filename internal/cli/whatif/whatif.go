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

	"github.com/weir/weir/internal/policy/calendar"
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
	// Start places the arrivals against windows and hours.
	Start    time.Time
	Arrivals []Arrival
	// Notes say what was left out of the input.
	Notes []string
}

// Terms are the rest of a policy. The zero value sends at any hour, and keeps every message.
type Terms struct {
	Hours *calendar.Schedule
	TTL   time.Duration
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
	NeverPass int `json:"never_pass"`
	// Expired counts those that overflow, having waited for the time to live.
	Expired     int     `json:"expired"`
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
		if algorithm != throttle.FixedWindow {
			limit.Zone = ""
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
func Run(ctx context.Context, traffic Traffic, limits []throttle.Limits, terms Terms) (Report, error) {
	if len(limits) > MaxLimits {
		return Report{}, fmt.Errorf("at most %d limits fit side by side", MaxLimits)
	}
	lastArrival := traffic.Arrivals[len(traffic.Arrivals)-1].At
	end := lastArrival
	plays := make([]play, len(limits))
	for i, l := range limits {
		var err error
		if plays[i], err = playThrough(ctx, traffic, l, terms); err != nil {
			return Report{}, err
		}
		end = max(end, plays[i].free)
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
		result.Limit, result.NeverPass = limits[i].String(), report.Messages-result.Delivered-result.Expired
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
	// expired has the arrivals that waited for ttl.
	expired []time.Duration
	ttl     time.Duration
	// free is when the last message left the front of the queue.
	free time.Duration
}

func playThrough(ctx context.Context, traffic Traffic, limits throttle.Limits, terms Terms) (play, error) {
	limiter, err := throttle.New(limits)
	if err != nil {
		return play{}, err
	}
	p := play{passed: traffic.Arrivals, sent: make([]time.Duration, 0, len(traffic.Arrivals)), ttl: terms.TTL}
	for i, a := range traffic.Arrivals {
		if i%(1<<16) == 0 && ctx.Err() != nil {
			return play{}, ctx.Err()
		}
		// passed is the traffic itself until a message is missing from it.
		whole := len(p.sent) == i
		switch sent, err := p.offer(limiter, traffic.Start, a, terms.Hours); {
		case err != nil:
			return play{}, err
		case !sent && whole:
			p.passed = slices.Clone(traffic.Arrivals[:i])
		case sent && !whole:
			p.passed = append(p.passed, a)
		}
	}
	return p, nil
}

// offer has a message wait at the front of the queue until it is sent, expires, or proves too costly.
func (p *play) offer(limiter *throttle.Limiter, start time.Time, a Arrival, hours *calendar.Schedule) (sent bool, err error) {
	for now := max(p.free, a.At); ; {
		at := start.Add(now)
		var wait time.Duration
		if hours != nil {
			wait = hours.Opens(at).Sub(at)
		}
		left := throttle.Never
		if p.ttl > 0 {
			left = p.ttl - (now - a.At)
		}
		if wait == 0 && left > 0 {
			wait = limiter.Take(at, a.Cost)
		}
		switch p.free = now; {
		case wait == throttle.Never:
			return false, nil
		case min(wait, left) > horizon-now:
			return false, fmt.Errorf("under %q the backlog takes more than 50 years to drain", limiter.Limits())
		case wait >= left:
			p.expired, p.free = append(p.expired, a.At), now+left
			return false, nil
		case wait == 0:
			p.sent, p.lastSend = append(p.sent, now), now
			return true, nil
		}
		now += wait
	}
}
