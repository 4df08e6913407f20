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

// Pacer slows an adaptive tenant below its limits while the sink pushes back. The zero Pacer
// holds nothing back.
type Pacer struct {
	// Rate is in messages per second; 0 is unpaced.
	Rate float64
	// refused is the rate at which the sink last pushed back.
	refused float64
	next    time.Time
	// boundAt is when the pacer, and not something else, last set the pace.
	boundAt time.Time
	cutAt   time.Time
	grownAt time.Time
	// recent and usual are the sink's latency in seconds, over a few answers and over about a minute.
	recent, usual float64
}

// Wait returns how long the next message has to wait.
func (p *Pacer) Wait(now time.Time) time.Duration {
	if p.Rate == 0 {
		return 0
	}
	return max(p.next.Sub(now), 0)
}

// Take counts a send.
func (p *Pacer) Take(now time.Time) {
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

// PushedBack slows down. delivered is the recent rate of deliveries per second.
func (p *Pacer) PushedBack(now time.Time, delivered float64) {
	if p.Rate == 0 {
		// A refused burst says little about the sink's rate, so the way up from here is quick.
		p.Rate, p.refused = max(delivered*cutTo, 2), 0
	} else {
		p.refused = min(p.Rate, max(delivered*1.5, p.Rate/2))
		p.Rate = max(p.refused*cutTo, minRate)
	}
	p.cutAt, p.grownAt, p.boundAt = now, now, now
}

// Delivered speeds up gradually, or slows down if the sink's latency has doubled.
func (p *Pacer) Delivered(now time.Time, latency time.Duration, delivered float64) {
	elapsed := min(now.Sub(p.grownAt), time.Second).Seconds()
	p.grownAt = now
	if p.slower(latency.Seconds(), elapsed) {
		if now.Sub(p.cutAt) > max(time.Second, 2*latency) {
			p.PushedBack(now, delivered)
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

func (p *Pacer) slower(latency, elapsed float64) bool {
	if p.usual == 0 {
		p.recent, p.usual = latency, latency
	}
	p.recent += (latency - p.recent) / 10
	p.usual = min(p.usual+(p.recent-p.usual)*elapsed/60, p.recent)
	return p.recent > 2*p.usual+0.05
}
