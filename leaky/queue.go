package leaky

import "github.com/weir/weir/internal/ring"

// Queue is an unbounded FIFO on a ring that grows as needed and is released when it empties.
// The zero value is an empty queue. It is not safe for concurrent use.
type Queue[T any] struct{ ring ring.Queue[T] }

// Len returns the number of items in the queue.
func (q *Queue[T]) Len() int { return q.ring.Len() }

// Push adds v at the tail.
func (q *Queue[T]) Push(v T) { q.ring.Push(v) }

// Pop removes and returns the head. It panics if the queue is empty.
func (q *Queue[T]) Pop() T { return q.ring.Pop() }

// At returns the item i places behind the head. It panics unless 0 <= i < Len().
func (q *Queue[T]) At(i int) T { return q.ring.At(i) }
