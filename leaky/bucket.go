// Package leaky is the leaky-bucket FIFO: a bounded queue that is let out at a constant rate,
// however unevenly it is filled. It does no I/O and starts no goroutine; time is an argument.
//
// A worker's leaky limit is the same code: a [Queue], let out by a [throttle.Limiter].
package leaky

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/throttle"
)

// Bucket is a bounded FIFO whose items leave evenly spaced, with no credit for idleness. A caller
// that is up to 5 ms late catches up, so at most 1 + rate × (T + 5 ms) items leave in any span T.
//
// Times must lie between the years 1970 and 2200, and may step back. A Bucket is not safe for
// concurrent use.
type Bucket[T any] struct {
	queue    Queue[T]
	capacity int
	limiter  *throttle.Limiter
}

// New returns an empty bucket that holds up to capacity items and lets out count per period.
func New[T any](count int64, period time.Duration, capacity int) (*Bucket[T], error) {
	limiter, err := throttle.New(throttle.Limits{{Algorithm: throttle.LeakyBucket, Count: count, Period: period}})
	if err != nil {
		return nil, fmt.Errorf("leaky bucket: %w", err)
	}
	if capacity < 1 {
		return nil, errors.New("leaky bucket: the capacity must be at least 1")
	}
	return &Bucket[T]{capacity: capacity, limiter: limiter}, nil
}

// Len returns the number of items waiting.
func (b *Bucket[T]) Len() int { return b.queue.Len() }

// Push adds v at the tail. If the bucket is full it adds nothing and returns false.
func (b *Bucket[T]) Push(v T) bool {
	if b.queue.Len() == b.capacity {
		return false
	}
	b.queue.Push(v)
	return true
}

// Wait returns exactly how long after now the next item may leave, whether or not one is waiting.
func (b *Bucket[T]) Wait(now time.Time) time.Duration { return b.limiter.Wait(now, 1) }

// Pop removes and returns the head, if there is one and its turn has come.
func (b *Bucket[T]) Pop(now time.Time) (v T, ok bool) {
	if b.queue.Len() == 0 || b.limiter.Take(now, 1) > 0 {
		return v, false
	}
	return b.queue.Pop(), true
}
