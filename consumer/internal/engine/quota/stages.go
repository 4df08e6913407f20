package quota

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/throttle"
)

// stageCount is how finely the time of a grant is divided.
const stageCount = 48

// horizon returns the time up to which units are dealt out before they are free.
//
// A unit that is free and waits for a worker's next exchange is lost to a rolling window, which
// frees it again that much later. It is also lost to a bucket that fills meanwhile. Other caps keep it.
func (l *ledger) horizon(now time.Time, ahead time.Duration) time.Time {
	until := now.Add(ahead)
	for i, limit := range l.limiter.Limits() {
		if limit.Algorithm != throttle.FixedWindow && (!isBucket(limit) || l.limiter.Remaining(until, i) >= limit.Capacity()) {
			return until
		}
	}
	return now
}

// room returns what the limiter could give at once at that time.
func (l *ledger) room(at time.Time) Amount {
	room := Amount{math.MaxInt64 / 2, math.MaxInt64 / 2}
	for i, limit := range l.limiter.Limits() {
		if left := l.limiter.Remaining(at, i); limit.Messages {
			room.Messages = min(room.Messages, left)
		} else {
			room.Cost = min(room.Cost, left)
		}
	}
	return room
}

// fitsAlone reports whether one message could go at that time, if need be from a full bucket.
func (l *ledger) fitsAlone(at time.Time, message Amount) bool {
	for i, limit := range l.limiter.Limits() {
		need := message.of(limit)
		if isBucket(limit) {
			need = min(need, limit.Capacity())
		}
		if l.limiter.Remaining(at, i) < need {
			return false
		}
	}
	return true
}

// stages returns when what own has in hand becomes free, after all that the others have.
func (l *ledger) stages(now, until time.Time, own *account) (stages []Dated) {
	var others Amount
	for _, a := range l.accounts {
		if a != own {
			others = others.plus(a.inHand())
		}
	}
	alone, last := others == Amount{} && own.inHand().Messages == 1, own.spent
	for step := time.Duration(0); step < stageCount; step++ {
		at := now.Add(until.Sub(now) * step / stageCount)
		free := own.spent.plus(l.room(at).minus(others)).atMost(own.granted)
		if free == own.granted || alone && l.fitsAlone(at, own.inHand()) {
			until = at
			break
		}
		if !last.covers(free) {
			stages, last = append(stages, Dated{at, free}), free
		}
	}
	return append(stages, Dated{until, own.granted})
}

// merged sorts stages by time, so that each includes those before it, and keeps one for the past.
func merged(now time.Time, stages []Dated) []Dated {
	slices.SortStableFunc(stages, func(a, b Dated) int { return a.At.Compare(b.At) })
	first := 0
	for i := 1; i < len(stages); i++ {
		if stages[i].Amount = stages[i].atLeast(stages[i-1].Amount); !stages[i].At.After(now) {
			first = i
		}
	}
	return stages[first:]
}
