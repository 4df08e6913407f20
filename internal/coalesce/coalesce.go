// Package coalesce joins the writes of concurrent callers into few.
package coalesce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// longestWrite bounds a write whose callers set no deadline.
const longestWrite = 5 * time.Minute

// WriteFunc stores all of items or none. It calls begin once the destination can see them.
// A delivery.RejectedError must mean that nothing was stored.
type WriteFunc[K comparable, T any] func(ctx context.Context, key K, items []T, begin func()) error

// Coalescer joins concurrent callers' items into few writes, one at a time for each key. It adds no
// delay: whatever arrives during a write goes in the next. Its goroutines end when nothing is queued.
type Coalescer[K comparable, T any] struct {
	write    WriteFunc[K, T]
	maxBytes int
	writes   chan struct{} // one element for each write in flight

	mu     sync.Mutex
	queues map[K][]*job[T] // a key is present while a goroutine drains it
}

type job[T any] struct {
	ctx   context.Context
	items []T
	bytes int
	begun atomic.Bool
	done  chan error
}

// New returns a Coalescer with up to maxWrites in flight, each of up to maxBytes or one caller's items.
func New[K comparable, T any](maxWrites, maxBytes int, write WriteFunc[K, T]) *Coalescer[K, T] {
	return &Coalescer[K, T]{
		write: write, maxBytes: maxBytes, writes: make(chan struct{}, maxWrites), queues: map[K][]*job[T]{},
	}
}

// Submit writes items, in one piece. A write can outlast a caller whose ctx ends, so items must
// not share memory with a Message.
func (c *Coalescer[K, T]) Submit(ctx context.Context, key K, items []T, bytes int) error {
	j := &job[T]{ctx: ctx, items: items, bytes: bytes, done: make(chan error, 1)}
	c.mu.Lock()
	queue, draining := c.queues[key]
	c.queues[key] = append(queue, j)
	c.mu.Unlock()
	if !draining {
		go c.drain(key)
	}
	select {
	case err := <-j.done:
		return err
	case <-ctx.Done():
	}
	c.withdraw(key, j)
	if !j.begun.Load() {
		return &delivery.BusyError{Err: fmt.Errorf("wait to write: %w", ctx.Err())}
	}
	return fmt.Errorf("wait for the answer: %w", ctx.Err())
}

// Queued returns how many callers wait for the key's next write.
func (c *Coalescer[K, T]) Queued(key K) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queues[key])
}

// withdraw keeps abandoned jobs from piling up behind a write that never returns.
func (c *Coalescer[K, T]) withdraw(key K, j *job[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.queues[key], j); i >= 0 {
		c.queues[key] = slices.Delete(c.queues[key], i, i+1)
	}
}

func (c *Coalescer[K, T]) drain(key K) {
	for more := true; more; {
		c.writes <- struct{}{}
		group := c.take(key)
		c.flush(key, group)
		<-c.writes
		more = len(group) > 0
	}
}

// take removes the jobs for one write. If there are none, it gives up the key.
func (c *Coalescer[K, T]) take(key K) []*job[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.queues[key]
	if len(queue) == 0 {
		delete(c.queues, key)
		return nil
	}
	n, bytes := 1, queue[0].bytes
	for ; n < len(queue) && bytes+queue[n].bytes <= c.maxBytes; n++ {
		bytes += queue[n].bytes
	}
	c.queues[key] = slices.Clone(queue[n:])
	return queue[:n]
}

// flush writes group and answers its callers. One caller's bad message must not fail another's,
// so a rejected group is written again in halves.
func (c *Coalescer[K, T]) flush(key K, group []*job[T]) {
	group = slices.DeleteFunc(slices.Clone(group), func(j *job[T]) bool { return j.ctx.Err() != nil })
	if len(group) == 0 {
		return
	}
	err := c.writeGroup(key, group)
	if _, rejected := errors.AsType[*delivery.RejectedError](err); rejected && len(group) > 1 {
		c.flush(key, group[:len(group)/2])
		c.flush(key, group[len(group)/2:])
		return
	}
	for _, j := range group {
		j.done <- err
	}
}

// writeGroup writes for as long as any of the group's callers still waits.
func (c *Coalescer[K, T]) writeGroup(key K, group []*job[T]) error {
	var items []T
	var last time.Time
	for _, j := range group {
		items = append(items, j.items...)
		deadline, ok := j.ctx.Deadline()
		if !ok {
			deadline = time.Now().Add(longestWrite)
		}
		if deadline.After(last) {
			last = deadline
		}
	}
	ctx, cancel := context.WithDeadline(context.Background(), last)
	defer cancel()
	go func() {
		defer cancel()
		for _, j := range group {
			select {
			case <-j.ctx.Done():
			case <-ctx.Done():
				return
			}
		}
	}()
	return c.write(ctx, key, items, func() {
		for _, j := range group {
			j.begun.Store(true)
		}
	})
}
