// Package fair shares a worker's slots, its calls of the sink in flight, among the lanes that are
// ready. It is start-time fair queueing: the lane with the lowest turn goes next, and its turn then
// rises by what it used, over its weight.
//
// A call that lingers costs a connection and its bytes, but no work. So it must not cost a healthy
// lane its turn: while few calls are young, there are more slots, up to a bound.
package fair

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/ranked"
	"github.com/weir/weir/consumer/internal/engine/when"
)

// A call lingers from the second epoch after the one it began in.
const epoch = 100 * time.Millisecond

// Tier says how much of the slots a ready lane may draw on.
type Tier uint8

// The tiers.
const (
	First     Tier = iota // it has nothing in flight: any free slot
	Proven                // the sink has just answered it: all but an eighth
	Unproven              // its requests may be hanging: up to half
	Probe                 // it is failing, slowly or for long: such lanes share a quarter
	SinkProbe             // the same, on the sink that all lanes share
	tiers
)

// Claim is what a ready lane asks with.
type Claim struct {
	Tier   Tier
	Weight int
}

// Seat is a lane's standing, which lasts while it is not ready too. It must not be copied once used.
type Seat[T any] struct {
	node  ranked.Node[T]
	claim Claim
	turn  float64
	// ticket orders equal turns. It is kept until the lane has had a slot.
	ticket int64
}

// NewSeat returns a seat for which Next returns lane.
func NewSeat[T any](lane T) Seat[T] { return Seat[T]{node: ranked.Node[T]{Value: lane}} }

func (s *Seat[T]) Ready() bool { return s.node.InHeap() }

// Follow counts the turns that another seat has had as this one's. A tenant's lanes have one turn between them.
func (s *Seat[T]) Follow(other *Seat[T]) { s.turn = max(s.turn, other.turn) }

// Slot is one call in flight.
type Slot struct {
	bytes, epoch int64
	probe        bool
}

// Slots are one worker's.
type Slots[T any] struct {
	size, most, used, probes int
	// young counts the calls in flight that began in this epoch, and in the one before.
	young [2]int
	epoch int64
	// bytes is the size of the messages in flight. They cannot be deferred, so requests that may
	// hang get only a part of room.
	bytes, room int64
	ready       [tiers]ranked.Heap[T]
	// turn is that of the latest send. No lane saves up turns from before it.
	turn    float64
	tickets int64
	weight  int
}

// New returns size slots, which lingering calls raise to most, for a worker with that much memory for open messages.
func New[T any](size, most int, room int64) *Slots[T] {
	return &Slots[T]{size: size, most: max(size, most), room: room}
}

func (p *Slots[T]) Used() int { return p.used }

// Weight adds up the ready lanes'.
func (p *Slots[T]) Weight() int { return p.weight }

// Join has a seat that is not ready wait for a slot.
func (p *Slots[T]) Join(s *Seat[T], c Claim) {
	s.claim, s.turn = c, max(s.turn, p.turn)
	if s.ticket == 0 {
		p.tickets++
		s.ticket = p.tickets
	}
	p.ready[c.Tier].Put(&s.node, ranked.Key{Major: s.turn, Minor: s.ticket})
	p.weight += c.Weight
}

// Leave ends a ready seat's wait. It keeps its place for when it joins again.
func (p *Slots[T]) Leave(s *Seat[T]) {
	p.ready[s.claim.Tier].Remove(&s.node)
	p.weight -= s.claim.Weight
}

// Free reports whether there is a slot for a lane of that tier.
func (p *Slots[T]) Free(tier Tier) bool {
	young, light := p.young[0]+p.young[1], p.bytes < p.room/2
	switch tier {
	case Proven:
		return light && (p.used < p.size-(p.size+7)/8 || p.used < p.most-(p.most+7)/8 && young < (p.size+3)/4)
	case Unproven:
		return p.used < (p.size+1)/2 && p.bytes < p.room/4
	case Probe, SinkProbe:
		return light && p.used < p.most && young < p.size && p.probes < (p.most+3)/4
	}
	return p.used < p.size || light && p.used < p.most && young < p.size
}

func (p *Slots[T]) age(now when.Instant) {
	switch current := int64(now) / int64(epoch); {
	case current == p.epoch+1:
		p.epoch, p.young = current, [2]int{0, p.young[0]}
	case current > p.epoch:
		p.epoch, p.young = current, [2]int{}
	}
}

// GrowsAt is when a ready lane that Next has just found no slot for might get one, though no call ends.
func (p *Slots[T]) GrowsAt(now when.Instant) when.Instant {
	if p.weight == 0 || p.most == p.size || p.young == [2]int{} {
		return when.Never
	}
	return now.Add(epoch - time.Duration(now)%epoch)
}

// Held names the ready lanes that have to wait although a slot is free.
type Held struct {
	SinkProbes bool
}

// Next returns the ready lane whose turn it is, among those that a slot is free for.
func (p *Slots[T]) Next(now when.Instant, held Held) (lane T, ok bool) {
	p.age(now)
	var next *ranked.Node[T]
	for tier := range tiers {
		if tier == SinkProbe && held.SinkProbes {
			continue
		}
		if n := p.ready[tier].First(); n != nil && p.Free(tier) && (next == nil || n.Key().Before(next.Key())) {
			next = n
		}
	}
	if next == nil {
		return lane, false
	}
	return next.Value, true
}

// Occupy gives a slot to the seat that Next chose and that has just left, for a call of that many units.
func (p *Slots[T]) Occupy(s *Seat[T], units, bytes int64) Slot {
	slot := Slot{bytes: bytes, epoch: p.epoch, probe: s.claim.Tier >= Probe}
	p.used, p.bytes, p.young[0] = p.used+1, p.bytes+bytes, p.young[0]+1
	if slot.probe {
		p.probes++
	}
	p.turn = max(p.turn, s.turn)
	s.turn, s.ticket = s.turn+float64(units)/float64(s.claim.Weight), 0
	return slot
}

func (p *Slots[T]) Vacate(slot Slot) {
	p.used, p.bytes = p.used-1, p.bytes-slot.bytes
	if age := p.epoch - slot.epoch; age < int64(len(p.young)) {
		p.young[age]--
	}
	if slot.probe {
		p.probes--
	}
}
