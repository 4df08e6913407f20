// Package ring is the FIFO that packages leaky and throttle share.
package ring

// smallRing is a Queue's first size, and the only one it keeps when empty, so that a queue
// that hovers around empty does not allocate on every Push.
const smallRing = 4

// Queue is an unbounded FIFO on a ring that grows as needed and is released when it empties.
// The zero value is an empty queue. It is not safe for concurrent use.
type Queue[T any] struct {
	ring []T // its length is a power of two
	head int
	n    int
}

// Len returns the number of items in the queue.
func (q *Queue[T]) Len() int { return q.n }

// Push adds v at the tail.
func (q *Queue[T]) Push(v T) {
	if q.n == len(q.ring) {
		q.grow()
	}
	q.ring[q.slot(q.n)] = v
	q.n++
}

// Pop removes and returns the head. It panics if the queue is empty.
func (q *Queue[T]) Pop() T {
	v := q.At(0)
	var zero T
	q.ring[q.head] = zero
	q.head = q.slot(1)
	q.n--
	if q.n == 0 && len(q.ring) > smallRing {
		*q = Queue[T]{}
	}
	return v
}

// PopLast removes and returns the tail. It panics if the queue is empty.
func (q *Queue[T]) PopLast() T {
	v := q.At(q.n - 1)
	var zero T
	q.n--
	q.ring[q.slot(q.n)] = zero
	return v
}

// At returns the item i places behind the head. It panics unless 0 <= i < Len().
func (q *Queue[T]) At(i int) T {
	if i < 0 || i >= q.n {
		panic("queue index out of range")
	}
	return q.ring[q.slot(i)]
}

func (q *Queue[T]) slot(i int) int { return (q.head + i) & (len(q.ring) - 1) }

func (q *Queue[T]) grow() {
	ring := make([]T, max(2*len(q.ring), smallRing))
	n := copy(ring, q.ring[q.head:])
	copy(ring[n:], q.ring[:q.head])
	q.ring, q.head = ring, 0
}
