package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// bridgeBytes is the widest gap between two wanted records that is cheaper to fetch than to skip.
const bridgeBytes = 32 << 10

// lookup is one read of a shard by offsets.
type lookup struct {
	log   *topicLog
	id    int64
	shard int
	// pending is in order of offset.
	pending []slot
	// held is what the leader has confirmed that the shard may hold.
	held  extent
	found func(index int, r record)
}

// slot is a wanted offset, and its index among the caller's.
type slot struct {
	offset int64
	index  int
}

// lookUp calls found for each of the offsets that is not certainly gone. found must copy what it keeps.
func (l *topicLog) lookUp(ctx context.Context, shard int, offsets []int64, found func(index int, r record)) error {
	id, err := l.identity(ctx, layoutAge)
	if err != nil {
		return err
	}
	k := &lookup{log: l, id: id, shard: shard, held: extent{0, math.MaxInt64}, found: found}
	for i, offset := range offsets {
		k.pending = append(k.pending, slot{offset, i})
	}
	slices.SortFunc(k.pending, func(a, b slot) int { return cmp.Compare(a.offset, b.offset) })
	for k.skipBefore(k.held.start); len(k.pending) > 0 && k.pending[0].offset < k.held.end; k.skipBefore(k.held.start) {
		batches, err := k.next(ctx)
		if err != nil {
			return err
		}
		for _, b := range batches {
			if err := k.scan(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// next returns batches from the first pending offset on, or finds that it is gone.
func (k *lookup) next(ctx context.Context) ([]batch, error) {
	cache, offset := k.log.cache, k.pending[0].offset
	if b, ok := cache.get(k.shard, k.id, offset); ok {
		return []batch{b}, nil
	}
	// Tenants that miss the same batch together fetch it once.
	release, err := cache.turn(ctx, k.shard)
	if err != nil {
		return nil, err
	}
	defer release()
	if b, ok := cache.get(k.shard, k.id, offset); ok {
		return []batch{b}, nil
	}
	return retry(ctx, func(err error) bool { return errors.Is(err, kafka.OffsetNotAvailable) },
		func() ([]batch, error) { return k.load(ctx, offset) })
}

func (k *lookup) load(ctx context.Context, offset int64) ([]batch, error) {
	ch, err := k.log.fetch(ctx, k.shard, offset, k.fetchSize())
	if err != nil && !isOutOfRange(err) {
		return nil, err
	}
	if ch.next.offset > offset {
		k.held.start = max(k.held.start, ch.logStart)
		if len(ch.batches) == 0 || ch.batches[len(ch.batches)-1].next <= offset {
			k.held.start = max(k.held.start, ch.next.offset) // nothing but another program's markers
		}
		k.log.cache.put(k.shard, k.id, ch)
		return ch.batches, nil
	}
	// An empty answer proves nothing: a new leader gives one until its high watermark catches up.
	if k.held, err = k.log.extent(ctx, k.shard); err != nil {
		return nil, err
	}
	if offset >= k.held.start && offset < k.held.end {
		return nil, kafkawire.ErrOffsetNotAvailable
	}
	return nil, nil
}

// fetchSize estimates the bytes from the first pending record to the last that lies close behind.
func (k *lookup) fetchSize() int {
	each := k.log.cache.recordSize(k.shard)
	first, last := k.pending[0].offset, k.pending[0].offset
	for _, s := range k.pending[1:] {
		if s.offset-last > 1+bridgeBytes/each || (last-first)*each > chunkBytes {
			break
		}
		last = s.offset
	}
	return int(min((last-first+1)*each+bridgeBytes/2, chunkBytes))
}

// scan serves the pending offsets up to the batch's end.
func (k *lookup) scan(b batch) error {
	k.skipBefore(max(b.base, k.held.start))
	if len(k.pending) == 0 || k.pending[0].offset >= b.next {
		return nil
	}
	if b.compressed() && k.log.cache.capacity > 0 {
		var err error
		if b, err = b.inflated(); err != nil {
			return err
		}
		k.log.cache.replace(k.shard, k.id, b)
	}
	for r, err := range b.records(k.pending[0].offset) {
		if err != nil {
			return err
		}
		for k.skipBefore(r.offset); len(k.pending) > 0 && k.pending[0].offset == r.offset; k.pending = k.pending[1:] {
			k.found(k.pending[0].index, r)
		}
		if len(k.pending) == 0 || k.pending[0].offset >= b.next {
			break
		}
	}
	k.skipBefore(b.next)
	return nil
}

func (k *lookup) skipBefore(offset int64) {
	for len(k.pending) > 0 && k.pending[0].offset < offset {
		k.pending = k.pending[1:]
	}
}
