package fair

import "github.com/weir/weir/consumer/internal/engine/ranked"

// Line orders the lanes of one tenant: the highest priority goes first, and equals take turns.
// The zero value is empty.
type Line[T any] struct {
	places  ranked.Heap[T]
	tickets int64
}

// Place is a lane's in a Line. It lasts while the lane is away, and must not be copied once used.
type Place[T any] struct {
	node   ranked.Node[T]
	ticket int64
}

// NewPlace returns a place for which First returns lane.
func NewPlace[T any](lane T) Place[T] { return Place[T]{node: ranked.Node[T]{Value: lane}} }

func (p *Place[T]) InLine() bool { return p.node.InHeap() }

// Served sends the place behind its equals, from its next Join.
func (p *Place[T]) Served() { p.ticket = 0 }

// Join adds or moves a place. One that yields lets its equals pass, but no lower priority.
func (l *Line[T]) Join(p *Place[T], priority int, yields bool) {
	if p.ticket == 0 {
		l.tickets++
		p.ticket = l.tickets
	}
	key := ranked.Key{Major: float64(-priority), Minor: p.ticket}
	if yields {
		key.Major += 0.5
	}
	l.places.Put(&p.node, key)
}

// Leave does nothing if the place is not in the line.
func (l *Line[T]) Leave(p *Place[T]) { l.places.Remove(&p.node) }

func (l *Line[T]) First() (lane T, ok bool) {
	if first := l.places.First(); first != nil {
		return first.Value, true
	}
	return lane, false
}
