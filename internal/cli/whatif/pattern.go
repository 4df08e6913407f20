package whatif

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/throttle"
)

// Pattern describes traffic. Each zero field gets a value that suits the limit.
type Pattern struct {
	// Name is steady, burst, spikes or ramp.
	Name string
	// Rate is in messages a second: all along, between spikes, or at a ramp's end.
	Rate float64
	For  time.Duration
	// Size is the messages in a burst or spike, and Every the time between spikes.
	Size  int64
	Every time.Duration
	Cost  int64
}

// defaultMessages is about the most that a pattern has unless it is asked for more.
const defaultMessages = 1_000_000

// origin is the start of traffic that has no dates.
var origin = time.Unix(0, 0).UTC()

// Traffic makes the pattern, scaled to limits as far as it is not given.
func (p Pattern) Traffic(limits []throttle.Limits) (Traffic, error) {
	p.Name, p.Cost = cmp.Or(strings.ToLower(strings.TrimSpace(p.Name)), "spikes"), cmp.Or(p.Cost, 1)
	if err := p.check(); err != nil {
		return Traffic{}, err
	}
	p.fill(scaleOf(limits, p.Cost))
	flowing, spikes := p.Rate*p.For.Seconds(), int64(0)
	var description string
	rate := perPeriod(p.Rate, slices.Max(periods(limits)).Seconds())
	switch p.Name {
	case "steady":
		description = fmt.Sprintf("steady, %s for %s", rate, Span(p.For.Seconds()))
	case "ramp":
		flowing /= 2
		description = fmt.Sprintf("a ramp from 0 to %s over %s", rate, Span(p.For.Seconds()))
	case "burst":
		flowing, spikes, description = 0, 1, "one burst"
	case "spikes":
		spikes = int64((p.For - p.Every/4 + p.Every - 1) / p.Every)
		description = fmt.Sprintf("%s for %s, and a spike of %s every %s",
			rate, Span(p.For.Seconds()), humanize.Comma(p.Size), Span(p.Every.Seconds()))
	}
	if flowing > 0 {
		flowing = max(1, math.Round(flowing))
	}
	if flowing+float64(spikes)*float64(p.Size) > MaxMessages {
		return Traffic{}, errTooMany
	}
	if p.Cost > 1 {
		description += ", at a cost of " + humanize.Comma(p.Cost) + " each"
	}
	return Traffic{Description: description, Start: origin, Arrivals: p.arrivals(int(flowing), spikes)}, nil
}

func (p Pattern) check() error {
	switch {
	case !slices.Contains([]string{"steady", "burst", "spikes", "ramp"}, p.Name):
		return fmt.Errorf("the pattern %.40q is not steady, burst, spikes or ramp", p.Name)
	case p.Name == "burst" && (p.Rate != 0 || p.For != 0 || p.Every != 0):
		return errors.New("a burst arrives at once: it takes --size, and no --rate, --for or --every")
	case (p.Name == "steady" || p.Name == "ramp") && (p.Size != 0 || p.Every != 0):
		return fmt.Errorf("the pattern %s takes --rate and --for, and no --size or --every", p.Name)
	case p.For > horizon || p.Every > horizon:
		return errTooLong
	case p.Cost > MaxCost:
		return errors.New("the cost is more than 10^12")
	}
	return nil
}

// scaleOf returns the messages a second that the tightest part of the first limit allows, and a
// time, in seconds, in which that part shows its nature.
func scaleOf(limits []throttle.Limits, cost int64) (rate, beat float64) {
	rate, beat = 100, 1
	first := slices.IndexFunc(limits, func(l throttle.Limits) bool { return len(l) > 0 })
	if first < 0 {
		return rate, beat
	}
	for i, l := range limits[first] {
		own := float64(l.Count) / l.Period.Seconds()
		if !l.Messages {
			own /= float64(cost)
		}
		if i == 0 || own < rate {
			rate, beat = own, max(1, l.Period.Seconds(), 1/own)
		}
	}
	return rate, beat
}

func (p *Pattern) fill(rate, beat float64) {
	share := map[string]float64{"steady": 1.5, "ramp": 2, "spikes": 0.5}[p.Name]
	p.Rate = cmp.Or(p.Rate, share*rate)
	// A pattern lasts 30 beats, and must neither be huge nor outlast the horizon.
	beat = min(beat, defaultMessages/30/max(rate, p.Rate), horizon.Seconds()/100)
	p.For = cmp.Or(p.For, 3*p.Every, seconds(30*beat))
	p.Every = cmp.Or(p.Every, max(p.For/3, 1))
	worth := 0.3 * p.Every.Seconds()
	if p.Name == "burst" {
		worth = 10 * beat
	}
	p.Size = cmp.Or(p.Size, int64(min(max(1, math.Round(worth*rate)), MaxMessages+1)))
	p.For = min(p.For, horizon)
}

func seconds(s float64) time.Duration { return max(1, time.Duration(math.Round(s*1e9))) }

func (p Pattern) arrivals(flowing int, spikes int64) []Arrival {
	all := make([]Arrival, 0, int64(flowing)+spikes*p.Size)
	next := 0
	flowUntil := func(end time.Duration) {
		for ; next < flowing; next++ {
			at := float64(next) * 1e9 / p.Rate
			if p.Name == "ramp" {
				at = float64(p.For) * math.Sqrt((float64(next)+0.5)/float64(flowing))
			}
			if at > float64(end) {
				return
			}
			all = append(all, Arrival{time.Duration(math.Round(at)), p.Cost})
		}
	}
	for i := range spikes {
		var at time.Duration
		if p.Name == "spikes" {
			at = p.Every/4 + time.Duration(i)*p.Every
		}
		flowUntil(at)
		for range p.Size {
			all = append(all, Arrival{at, p.Cost})
		}
	}
	flowUntil(p.For)
	return all
}
