package fair

import (
	"math/bits"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/ranked"
)

// Queue orders the lanes that wait for one cap. Tenants take turns by weight, as they do for slots,
// however many lanes each has. A tenant's own lanes go by priority, and equals take turns.
// The zero value is empty.
type Queue[T any] struct {
	// sizes has the groups by the bit length of their costs, so that cheaper ones are found at once.
	// filled has a bit for each that is not empty.
	sizes  [64]ranked.Heap[*group[T]]
	filled uint64
	// overtaken stays first until it leaves.
	overtaken *Waiter[T]
	// turn is that of the latest send. served follows it, but not past one that is overtaken.
	turn, served    float64
	tickets         int64
	waiting, weight int
}

// Party is a tenant's standing in one Queue. It lasts while none of its lanes waits.
type Party[T any] struct {
	turn   float64
	groups []*group[T]
	// weight is part of the queue's while counted.
	weight, counted        int
	waiting, called, calls int
}

// group is a party's waiters whose costs have the same bit length.
type group[T any] struct {
	node    ranked.Node[*group[T]]
	size    int
	waiters ranked.Heap[*Waiter[T]]
}

// Waiter is a lane's standing in one Queue. It must not be copied once used.
type Waiter[T any] struct {
	Lane  T
	Party *Party[T]

	node  ranked.Node[*Waiter[T]]
	group *group[T]
	cost  int64
	// ticket orders equals. It is kept until the lane has been served.
	ticket int64
	called bool
}

// Cost is what the waiter last joined with.
func (w *Waiter[T]) Cost() int64 { return w.cost }

// Waits reports whether it has joined, and has neither been called nor left.
func (w *Waiter[T]) Waits() bool { return w.group != nil }

// Called reports whether it has had its turn, and has yet to leave.
func (w *Waiter[T]) Called() bool { return w.called }

// Empty reports whether nobody could be called.
func (q *Queue[T]) Empty() bool { return q.filled == 0 && q.overtaken == nil }

// Demand is how much a waiting tenant of weight 1 has had so far, the sum of the weights of those
// that wait or have calls in flight, and how many lanes wait.
func (q *Queue[T]) Demand() (served float64, weight, waiting int) {
	return q.served, q.weight, q.waiting
}

// Join has w wait with a message of that cost, or changes what it waits with.
func (q *Queue[T]) Join(w *Waiter[T], cost int64, weight, priority int) {
	p := w.Party
	if w.called || w.cost != cost {
		q.Leave(w)
	}
	if w.ticket == 0 {
		q.tickets++
		w.ticket = q.tickets
	}
	if w.group == nil {
		if p.waiting == 0 {
			p.turn = max(p.turn, q.turn)
		}
		w.node.Value, w.cost, w.group = w, cost, p.groupFor(cost)
		p.waiting, q.waiting = p.waiting+1, q.waiting+1
	}
	w.group.waiters.Put(&w.node, ranked.Key{Minor: w.ticket - int64(priority)<<56})
	p.weight = weight
	q.place(p)
}

func (p *Party[T]) groupFor(cost int64) *group[T] {
	size := bits.Len64(uint64(max(cost, 0)))
	if i := slices.IndexFunc(p.groups, func(g *group[T]) bool { return g.size == size }); i >= 0 {
		return p.groups[i]
	}
	g := &group[T]{size: size}
	g.node.Value, p.groups = g, append(p.groups, g)
	return g
}

// Leave ends a wait or a turn, if w has one. It keeps its place for when it joins again.
func (q *Queue[T]) Leave(w *Waiter[T]) {
	switch p := w.Party; {
	case w.called:
		w.called, p.called = false, p.called-1
	case w.group != nil:
		w.group.waiters.Remove(&w.node)
		w.group, p.waiting, q.waiting = nil, p.waiting-1, q.waiting-1
	default:
		return
	}
	if q.overtaken == w {
		q.overtaken = nil
	}
	q.place(w.Party)
}

// Fronts appends the waiter whose turn it is, and then one for each smaller size of cost, in their turns.
func (q *Queue[T]) Fronts(fronts []*Waiter[T]) []*Waiter[T] {
	start := len(fronts)
	for rest := q.filled; rest != 0; rest &= rest - 1 {
		fronts = append(fronts, q.sizes[bits.TrailingZeros64(rest)].First().Value.waiters.First().Value)
	}
	slices.SortFunc(fronts[start:], func(a, b *Waiter[T]) int {
		if a.group.node.Key().Before(b.group.node.Key()) {
			return -1
		}
		return 1
	})
	if q.overtaken != nil {
		fronts = slices.Insert(fronts, start, q.overtaken)
	}
	if len(fronts) <= start+1 {
		return fronts
	}
	size := fronts[start].group.size
	return fronts[:start+1+len(slices.DeleteFunc(fronts[start+1:], func(w *Waiter[T]) bool { return w.group.size >= size }))]
}

// Call gives w, one of the Fronts that begin with first, its turn. No other lane of its tenant is
// called until it leaves.
func (q *Queue[T]) Call(w, first *Waiter[T]) {
	if q.Leave(w); w != first {
		q.overtaken = first
	}
	w.called, w.Party.called = true, w.Party.called+1
	q.place(w.Party)
}

// Begin counts a call of that many units against the tenant's turn, whether or not w had to wait for it.
func (q *Queue[T]) Begin(w *Waiter[T], units int64, weight int) {
	p := w.Party
	if q.turn = max(q.turn, p.turn); q.overtaken == nil {
		q.served = q.turn
	}
	if w.ticket == 0 {
		p.turn = q.turn // it has not waited, and saves up nothing
	}
	p.turn, p.weight, p.calls, w.ticket = p.turn+float64(units)/float64(weight), weight, p.calls+1, 0
	q.place(p)
}

// End is the end of a call that Begin counted.
func (q *Queue[T]) End(p *Party[T]) {
	p.calls--
	q.place(p)
}

// place brings the queue up to date with a party.
func (q *Queue[T]) place(p *Party[T]) {
	q.weight -= p.counted
	if p.counted = 0; p.waiting+p.called+p.calls > 0 {
		p.counted = p.weight
	}
	q.weight += p.counted
	for _, g := range p.groups {
		heap := &q.sizes[g.size]
		if first := g.waiters.First(); first != nil && p.called == 0 {
			heap.Put(&g.node, ranked.Key{Major: p.turn, Minor: first.Key().Minor})
			q.filled |= 1 << g.size
		} else if heap.Remove(&g.node); heap.First() == nil {
			q.filled &^= 1 << g.size
		}
	}
}
