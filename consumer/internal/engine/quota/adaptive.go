package quota

import "time"

const (
	// cutTo is the share of its rate that a tenant keeps when the sink pushes back.
	cutTo = 0.87
	// Growth per second: slow near the rate that was refused, quick elsewhere.
	nearGrowth, farGrowth = 0.008, 0.15
	minRate               = 0.1
	// lateness is how far behind its schedule a paced tenant may catch up.
	lateness = 20 * time.Millisecond
	// releaseAfter is how long something else must have set the pace before the pacer lets go.
	releaseAfter = 30 * time.Second
)

// pacer slows an adaptive tenant below its limits while the sink pushes back. The zero pacer
// holds nothing back.
type pacer struct {
	// Rate is in messages per second; 0 is unpaced.
	Rate float64
	// refused is the rate at which the sink last pushed back.
	refused float64
	next    time.Time
	// boundAt is when the pacer, and not something else, last set the pace.
	boundAt time.Time
	cutAt   time.Time
	grownAt time.Time
	// usual is the sink's latency in seconds, and slowShare the share of recent answers far above it.
	usual, slowShare float64
}

// Wait returns how long the next message has to wait.
func (p *pacer) Wait(now time.Time) time.Duration {
	if p.Rate == 0 {
		return 0
	}
	return max(p.next.Sub(now), 0)
}

// Take counts a send.
func (p *pacer) Take(now time.Time) {
	if p.Rate == 0 {
		return
	}
	if now.Sub(p.next) > lateness {
		p.next = now
	} else {
		p.boundAt = now
	}
	p.next = p.next.Add(time.Duration(float64(time.Second) / p.Rate))
}

// PushedBack slows down after a refusal. delivered is the recent rate of deliveries per second.
func (p *pacer) PushedBack(now time.Time, delivered float64) {
	// A refused burst, or its aftermath, says little about the sink's rate. The way up is then quick.
	telling := p.Rate > 0 && (p.refused > 0 || now.Sub(p.cutAt) > 2*time.Second)
	if base := p.cut(now, delivered); telling {
		p.refused = base
	}
}

// cut lowers the rate, and returns what it was taken to be.
func (p *pacer) cut(now time.Time, delivered float64) float64 {
	base := max(delivered, 2)
	if p.Rate > 0 {
		base = min(p.Rate, max(delivered*1.5, p.Rate/2))
	}
	p.Rate, p.refused = max(base*cutTo, minRate), 0
	p.cutAt, p.grownAt, p.boundAt = now, now, now
	return base
}

// Delivered speeds up gradually, or slows down while the sink's latency has doubled.
func (p *pacer) Delivered(now time.Time, latency time.Duration, delivered float64) {
	elapsed := min(now.Sub(p.grownAt), time.Second).Seconds()
	p.grownAt = now
	if p.slower(latency.Seconds(), elapsed) {
		if now.Sub(p.cutAt) > max(time.Second, 2*latency) {
			p.cut(now, delivered)
		}
		return
	}
	if now.Sub(p.boundAt) > releaseAfter {
		p.Rate = 0
	}
	if p.Rate == 0 || now.Sub(p.boundAt) > time.Second+latency {
		return
	}
	growth := farGrowth
	if p.Rate > p.refused*cutTo*0.99 && p.Rate < p.refused*1.08 {
		growth = nearGrowth
	}
	p.Rate += max(p.Rate, 1) * growth * elapsed
}

// slower reports whether most answers have been slow for a second or so. A few slow ones are just a tail.
func (p *pacer) slower(latency, elapsed float64) bool {
	if p.usual == 0 {
		p.usual = latency
	}
	slow, weight := 0.0, 0.05
	if latency > 2*p.usual+0.05 {
		slow, weight = 1, elapsed/60 // a lasting rise becomes usual in the end
	} else if latency > p.usual {
		weight = min(weight, elapsed/10)
	}
	p.usual += (latency - p.usual) * weight
	p.slowShare += (slow - p.slowShare) * min(elapsed, 0.15)
	return p.slowShare > 0.6
}
