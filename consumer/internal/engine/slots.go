package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/store"
)

// slotClass says how much of the worker's slots a ready lane may draw on.
type slotClass uint8

const (
	firstSlot    slotClass = iota // nothing in flight: any free slot
	provenSlot                    // the sink answered it within the last second: all but an eighth
	unprovenSlot                  // its requests may be hanging: up to half
	probeSlot                     // failing, slowly or for long: such lanes share a quarter
	slotClasses
)

// slots shares the worker's sends among ready lanes by start-time fair queueing: the lane with
// the lowest turn goes next, and its turn then rises by what it used, over its weight.
type slots struct {
	size, used, probes int
	// bytes is the size of the messages in flight. They cannot be deferred, so requests that may
	// hang get only a part of room, the buffer for open messages.
	bytes, room int64
	// lanes are ready, by class; those in shadow are apart, since the shared cap does not hold them.
	lanes, shadowed [slotClasses]laneHeap
	// turn is that of the latest send. No lane saves up turns from before it.
	turn    float64
	tickets uint64
	// weight adds up the ready lanes'.
	weight int
}

func (p *slots) heap(l *lane) *laneHeap {
	if l.shadow != nil {
		return &p.shadowed[l.class]
	}
	return &p.lanes[l.class]
}

func (l *lane) goesBefore(other *lane) bool {
	return l.turn < other.turn || l.turn == other.turn && l.ticket < other.ticket
}

func (p *slots) ready(l *lane) {
	switch {
	case l.failing() && (l.failedSlowly || l.backoffs >= lastingFailure):
		l.class = probeSlot
	case l.requests == 0:
		l.class = firstSlot
	case l.s.now.sub(l.deliveredAt) < time.Second:
		l.class = provenSlot
	default:
		l.class = unprovenSlot
	}
	l.turn = max(l.turn, p.turn)
	if l.ticket == 0 {
		p.tickets++
		l.ticket = p.tickets
	}
	p.heap(l).put(l)
	p.weight += l.policy.Weight
	l.shard.ready++
}

func (p *slots) unready(l *lane) {
	if l.heapIndex[readySlot] > 0 {
		p.heap(l).remove(l)
		p.weight -= l.policy.Weight
		l.shard.ready--
	}
}

func (p *slots) free(class slotClass) bool {
	switch class {
	case provenSlot:
		return p.used < p.size-(p.size+7)/8 && p.bytes < p.room/2
	case unprovenSlot:
		return p.used < (p.size+1)/2 && p.bytes < p.room/4
	case probeSlot:
		return p.used < p.size && p.probes < (p.size+3)/4 && p.bytes < p.room/2
	}
	return p.used < p.size
}

// next returns the ready lane whose turn it is, among those that a slot is free for.
func (p *slots) next(capped bool) *lane {
	var next *lane
	for class := range slotClasses {
		for i, h := range [...]*laneHeap{&p.shadowed[class], &p.lanes[class]} {
			if h.Len() > 0 && (i == 0 || !capped) && p.free(class) && (next == nil || h.first().goesBefore(next)) {
				next = h.first()
			}
		}
	}
	return next
}

// occupy gives the lane a slot, for a send that counts as that many units.
func (p *slots) occupy(l *lane, req *request, units int64) {
	p.used, p.bytes = p.used+1, p.bytes+req.bytes
	if l.class == probeSlot {
		p.probes++
	}
	if l.shadow == nil || l.s.sharedCap.limits == nil {
		p.turn = max(p.turn, l.turn)
	}
	l.turn += float64(units) / float64(l.policy.Weight)
	l.ticket = 0
}

func (p *slots) vacate(req *request) {
	p.used, p.bytes = p.used-1, p.bytes-req.bytes
	if req.class == probeSlot {
		p.probes--
	}
}

// brisk reports whether a sink that takes batches is being fed about as fast as the delay log could
// be. Messages that only queue for it are then lag. Deferring them would triple the work of a
// worker that is already behind, so they stay, and the inbox is read as they go.
func (s *session) brisk() bool {
	return s.batchSink != nil && s.slots.used >= min(briskRequests, s.slots.size) && s.rate.perSecond(s.now) >= briskRate
}

const briskRequests, briskRate = 16, 2000

// lagging reports whether the lane waits for nothing but its share of a brisk sink.
func (l *lane) lagging() bool {
	return (l.waitingOn == store.WaitingOnSlots || l.waitingOn == store.WaitingOnConcurrency || l.waitingOn == store.WaitingOnNothing) &&
		(l.requests == 0 || l.s.now.sub(l.sentAt) < 10*time.Second) && l.s.brisk() && !l.s.sharedCap.binding(l.s.now)
}

// dispatch starts sends while there are ready lanes, slots and a lease.
func (s *session) dispatch() {
	capped := false
	for range stepWork {
		l := s.slots.next(capped)
		if l == nil {
			return
		}
		if s.tick(); !s.gate.leased(s.now) {
			return
		}
		batch, refused := l.collect()
		if len(batch) == 0 && refused && l.capWait() == 0 {
			capped = true // the lane keeps its turn, or cheaper messages could pass it for ever
			continue
		}
		if len(batch) > 0 {
			s.send(l, batch)
		}
		l.review()
	}
	s.alarm = s.now
}

const (
	batchMessages = 1024
	batchBytes    = 512 << 10
	// cappedBatch keeps one lane from taking all that the cap has granted.
	cappedBatch = 16
)

// collect takes what the lane may send in one call, and spends its units. capped says that the
// shared cap stopped it.
func (l *lane) collect() (batch []*item, capped bool) {
	most := 1
	if l.s.batchSink != nil {
		most = min(l.window, batchMessages)
		if l.s.sharedCap.limits != nil {
			most = min(most, cappedBatch)
		}
	}
	for bytes := int64(0); len(batch) < most && bytes < batchBytes; {
		it, _ := l.next()
		if it == nil || it.msg == nil || l.limitWait(it.cost) != 0 || !l.covered(it.cost) {
			break
		}
		if reason, _ := l.unwanted(it); reason != "" {
			break
		}
		if !l.spend(it) {
			return batch, true
		}
		l.take(it)
		batch = append(batch, it)
		bytes += it.size
	}
	return batch, false
}

// spend charges a message that fits the tenant's limits, unless the shared cap refuses it.
func (l *lane) spend(it *item) bool {
	now := l.s.now.time()
	if l.shadow != nil {
		if l.shadow.WouldWait(now, it.cost) {
			l.uncommitted.Shadowed++
		}
		return true
	}
	if !l.s.takeFromCap(it.cost) {
		return false
	}
	if l.pacer != nil {
		l.pacer.Take(now)
	}
	return l.meter.Take(now, it.cost)
}

// fairUnits is what a send counts for against its lane's turn.
func (s *session) fairUnits(batch []*item) int64 {
	amount := quota.Amount{Messages: int64(len(batch))}
	for _, it := range batch {
		amount.Cost += it.cost
	}
	return quota.Fair(s.sharedCap.limits, amount)
}
