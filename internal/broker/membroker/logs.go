package membroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

type inbox struct{ c *Cluster }

func (in inbox) Append(ctx context.Context, shard int, record []byte) error {
	if len(record) > in.c.cfg.MaxRecord {
		return fmt.Errorf("inbox record of %d bytes is too large", len(record))
	}
	return in.c.do(ctx, func() { in.c.inboxes[shard].append(broker.Record{Body: record}) })
}

func (in inbox) Follow(ctx context.Context, shard int, from broker.Position, handle func(broker.Position, []byte) error) error {
	var l *log
	var next int64
	err := in.c.do(ctx, func() { l = in.c.inboxes[shard]; next = l.resolve(from) })
	for err == nil {
		var record []byte
		var grown <-chan struct{}
		var deleted bool
		err = in.c.do(ctx, func() {
			deleted = in.c.inboxes[shard] != l
			if i, _ := l.search(next); i < len(l.entries) {
				next, record = l.entries[i].offset, slices.Clone(l.entries[i].Body)
			} else {
				grown = l.grown.next()
			}
		})
		switch {
		case err != nil:
		case deleted:
			err = errors.New("the inbox was deleted")
		case grown != nil:
			err = wait(ctx, grown)
		default:
			err = handle(broker.Position{Log: l.id, Offset: next}, record)
			next++
		}
	}
	return err
}

func (in inbox) Fetch(ctx context.Context, shard int, offsets []int64) (records [][]byte, err error) {
	err = in.c.do(ctx, func() {
		for _, offset := range offsets {
			records = append(records, in.c.inboxes[shard].get(offset).Body)
		}
	})
	return records, err
}

func (in inbox) Unread(ctx context.Context, shard int, from broker.Position) (records int64, oldest time.Time, err error) {
	err = in.c.do(ctx, func() {
		l := in.c.inboxes[shard]
		if i, _ := l.search(l.resolve(from)); i < len(l.entries) {
			records, oldest = int64(len(l.entries)-i), l.entries[i].stored
		}
	})
	return records, oldest, err
}

func (in inbox) Trim(ctx context.Context, shard int, below broker.Position) error {
	return in.c.do(ctx, func() { in.c.inboxes[shard].trim(below, func(entry) bool { return false }) })
}

type delayLog struct{ c *Cluster }

func (d delayLog) PerTenant() bool { return d.c.cfg.PerTenant }

func (d delayLog) log(shard int) *log { return d.c.delays[shard%len(d.c.delays)] }

func (d delayLog) Append(ctx context.Context, shard int, records []broker.Record) (id int64, offsets []int64, err error) {
	for _, r := range records {
		if len(r.Envelope) == 0 || len(r.Envelope) > broker.MaxEnvelope || len(r.Envelope)+len(r.Body) > d.c.cfg.MaxRecord {
			return 0, nil, fmt.Errorf("no delay record can have an envelope of %d bytes and a body of %d", len(r.Envelope), len(r.Body))
		}
	}
	err = d.c.do(ctx, func() {
		id = d.log(shard).id
		for _, r := range records {
			offsets = append(offsets, d.log(shard).append(r))
		}
	})
	return id, offsets, err
}

// Read returns another tenant's record where an offset was reused, as the contract allows.
func (d delayLog) Read(ctx context.Context, shard int, _ string, offsets []int64) (records []broker.Record, err error) {
	err = d.c.do(ctx, func() {
		for _, offset := range offsets {
			records = append(records, d.log(shard).get(offset))
		}
	})
	return records, err
}

func (d delayLog) Trim(ctx context.Context, shard int, tenant string, below broker.Position) error {
	return d.c.do(ctx, func() {
		d.log(shard).trim(below, func(e entry) bool { return d.PerTenant() && e.Tenant != tenant })
	})
}

func (d delayLog) Survey(ctx context.Context, shard int) (end broker.Position, tenants []string, err error) {
	err = d.c.do(ctx, func() {
		l := d.log(shard)
		end = broker.Position{Log: l.id, Offset: l.next}
		for _, e := range l.entries {
			if tenant, _ := message.SplitLane(e.Tenant); d.PerTenant() && message.ShardOf(tenant, d.c.cfg.Shards) == shard {
				tenants = append(tenants, e.Tenant)
			}
		}
	})
	slices.Sort(tenants)
	return end, slices.Compact(tenants), err
}
