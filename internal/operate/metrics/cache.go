package metrics

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// minRest is the least time between two reads of the same thing, however often it is scraped.
	minRest = 2 * time.Second
	// maxAge is when a reading is too old to stand in for one that is slow to come.
	maxAge = 3 * time.Minute
)

// cache keeps the latest reading of the store. One read runs at a time, and outlives the scrape
// that started it, so that a slow store delays the values and not the answer.
type cache[T any] struct {
	log     *slog.Logger
	timeout time.Duration
	read    func(context.Context) (*T, error)
	// rest says how long to keep a reading that took so long.
	rest func(took time.Duration) time.Duration

	mu sync.Mutex
	// value is nil before the first reading and after a failure. It is never changed.
	value          *T
	failed, closed bool
	readAt, nextAt time.Time
	// cancel and done are set while a read runs.
	cancel context.CancelFunc
	done   chan struct{}
}

func newCache[T any](log *slog.Logger, timeout time.Duration, read func(context.Context) (*T, error),
	rest func(time.Duration) time.Duration,
) *cache[T] {
	return &cache[T]{log: log, timeout: timeout, read: read, rest: rest}
}

// refresh starts a read if one is due, and waits for it until ctx ends.
func (c *cache[T]) refresh(ctx context.Context) {
	c.mu.Lock()
	if c.done == nil && !c.closed && !time.Now().Before(c.nextAt) {
		var readCtx context.Context
		readCtx, c.cancel = context.WithTimeout(context.Background(), c.timeout)
		c.done = make(chan struct{})
		go c.run(readCtx)
	}
	done := c.done
	c.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (c *cache[T]) run(ctx context.Context) {
	start := time.Now()
	value, err := c.read(ctx)
	rest := c.rest(time.Since(start))

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		// A store that is back should show at once, however long it took to fail.
		value, rest = nil, minRest
		if !c.failed && !c.closed {
			c.log.Warn("the pool's metrics cannot be read", "error", err)
		}
	}
	c.value, c.failed, c.readAt = value, err != nil, time.Now()
	c.nextAt = c.readAt.Add(rest)
	c.cancel()
	close(c.done)
	c.cancel, c.done = nil, nil
}

// latest returns the last reading, or nil, and whether the last read failed.
func (c *cache[T]) latest() (value *T, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) > maxAge {
		return nil, c.failed
	}
	return c.value, c.failed
}

func (c *cache[T]) close() {
	c.mu.Lock()
	c.closed = true
	cancel, done := c.cancel, c.done
	c.mu.Unlock()
	if done != nil {
		cancel()
		<-done
	}
}
