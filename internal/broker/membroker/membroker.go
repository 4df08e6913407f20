// Package membroker is a broker in memory, for simulations. It starts no goroutine and blocks
// only on channels, so it works under testing/synctest.
package membroker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

// Config says what kind of broker to be. Zero numbers mean 1 shard, 1 partition and 1 MiB.
type Config struct {
	Shards, Partitions int
	// PerTenant makes all shards share one delay log that is trimmed by tenant, as on NATS.
	PerTenant bool
	// Leased leaves it to the pool to run one Read at a time. If not, Reads share the partitions.
	Leased    bool
	MaxRecord int
}

// Cluster is the state that outlives workers: one source, and one pool's logs.
type Cluster struct {
	cfg Config

	mu         sync.Mutex
	partitions []partition
	// readers are the running Reads; generation counts the rebalances.
	readers    []*reader
	generation int
	// sourceChanged wakes the readers.
	sourceChanged signal
	inboxes       []*log
	delays        []*log
	// logs counts the logs ever created, to give each an identity.
	logs int64
}

// New returns an empty cluster.
func New(cfg Config) *Cluster {
	cfg.Shards, cfg.Partitions, cfg.MaxRecord = cmp.Or(cfg.Shards, 1), cmp.Or(cfg.Partitions, 1), cmp.Or(cfg.MaxRecord, 1<<20)
	c := &Cluster{cfg: cfg, partitions: make([]partition, cfg.Partitions)}
	c.inboxes = c.recreate(nil, cfg.Shards)
	if cfg.PerTenant {
		c.delays = c.recreate(nil, 1)
	} else {
		c.delays = c.recreate(nil, cfg.Shards)
	}
	return c
}

// recreate returns n empty logs, and wakes whoever waits on the old ones.
func (c *Cluster) recreate(old []*log, n int) []*log {
	for _, l := range old {
		l.grown.raise()
	}
	c.logs++
	logs := make([]*log, n)
	for i := range logs {
		logs[i] = &log{id: c.logs, next: 1}
	}
	return logs
}

// Open returns a worker's view of the cluster.
func (c *Cluster) Open() broker.Broker { return view{c} }

// InboxRecords counts the records that all inboxes retain.
func (c *Cluster) InboxRecords() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return retained(c.inboxes)
}

// DelayRecords counts the records that the delay log retains.
func (c *Cluster) DelayRecords() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return retained(c.delays)
}

// DelayMessages counts the messages in those records.
func (c *Cluster) DelayMessages() (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.delays {
		for _, e := range l.entries {
			if record, err := message.OpenRecord(e.Envelope, e.Body); err == nil {
				n += record.Len()
			}
		}
	}
	return n
}

// PurgeInboxes empties the inboxes, which keep their identity and go on with their offsets.
func (c *Cluster) PurgeInboxes() { c.purge(&c.inboxes) }

// PurgeDelay does the same to the delay log.
func (c *Cluster) PurgeDelay() { c.purge(&c.delays) }

func (c *Cluster) purge(logs *[]*log) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range *logs {
		l.entries = nil
	}
}

// RecreateDelay replaces the delay log with an empty one, whose offsets start again.
func (c *Cluster) RecreateDelay() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delays = c.recreate(c.delays, len(c.delays))
}

// do runs f under the lock, unless ctx has ended.
func (c *Cluster) do(ctx context.Context, f func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	return nil
}

type view struct{ c *Cluster }

func (v view) Source() broker.Source         { return source(v) }
func (v view) Inbox() broker.Inbox           { return inbox(v) }
func (v view) Delay() broker.DelayLog        { return delayLog(v) }
func (v view) MaxRecord() int                { return v.c.cfg.MaxRecord }
func (view) Check(ctx context.Context) error { return ctx.Err() }
func (view) Close()                          {}

func (v view) Rewind(ctx context.Context, since time.Time) error {
	return v.c.do(ctx, func() {
		for i := range v.c.partitions {
			p := &v.c.partitions[i]
			for p.acked = 0; p.acked < len(p.messages) && time.Unix(0, p.messages[p.acked].Origin.Time).Before(since); {
				p.acked++
			}
		}
	})
}

func (v view) Delete(ctx context.Context) error {
	c := v.c
	return c.do(ctx, func() {
		c.inboxes, c.delays = c.recreate(c.inboxes, len(c.inboxes)), c.recreate(c.delays, len(c.delays))
		for i := range c.partitions {
			c.partitions[i].acked = 0
		}
	})
}

// signal wakes all who wait. It is used under the cluster's lock.
type signal struct{ raised chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

func (s *signal) raise() {
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}

func wait(ctx context.Context, raised <-chan struct{}) error {
	select {
	case <-raised:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// log is an inbox, whose records have only a Body, or a delay log.
type log struct {
	id, next int64
	entries  []entry
	grown    signal
}

type entry struct {
	offset int64
	stored time.Time
	broker.Record
}

func retained(logs []*log) (n int) {
	for _, l := range logs {
		n += len(l.entries)
	}
	return n
}

func cloneRecord(r broker.Record) broker.Record {
	return broker.Record{Tenant: r.Tenant, Envelope: slices.Clone(r.Envelope), Body: append([]byte{}, r.Body...)}
}

func (l *log) append(r broker.Record) (offset int64) {
	l.entries = append(l.entries, entry{l.next, time.Now(), cloneRecord(r)})
	l.next++
	l.grown.raise()
	return l.next - 1
}

// search returns the index of the first entry at or after offset, and whether it is at it.
func (l *log) search(offset int64) (int, bool) {
	return slices.BinarySearchFunc(l.entries, offset, func(e entry, offset int64) int { return cmp.Compare(e.offset, offset) })
}

// get returns the zero Record for one that is gone.
func (l *log) get(offset int64) broker.Record {
	if i, ok := l.search(offset); ok {
		return cloneRecord(l.entries[i].Record)
	}
	return broker.Record{}
}

// resolve returns at's offset, or 0 if at is no place in this log.
func (l *log) resolve(at broker.Position) int64 {
	if at.Log != l.id || at.Offset > l.next {
		return 0
	}
	return at.Offset
}

// trim removes the entries before below, except those that spare picks.
func (l *log) trim(below broker.Position, spare func(entry) bool) {
	first, _ := l.search(l.resolve(below))
	for i := first - 1; i >= 0; i-- {
		if spare(l.entries[i]) {
			first--
			l.entries[first] = l.entries[i]
		}
	}
	clear(l.entries[:first])
	l.entries = l.entries[first:]
}
