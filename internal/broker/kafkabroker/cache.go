package kafkabroker

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
)

// batchOverhead is about what a cached batch costs beside its records.
const batchOverhead = 96

// batchCache keeps fetched batches of one topic. Kafka serves only whole batches, so without it
// every tenant that shares a batch would fetch all of it again.
type batchCache struct {
	capacity int

	mu     sync.Mutex
	size   int
	shards []cachedShard
}

type cachedShard struct {
	turn chan struct{}
	log  int64
	// start is where the partition is known to begin; a batch can straddle it.
	start int64
	// batches are in order of offset.
	batches    []batch
	recordSize int64
}

func newBatchCache(shards, capacity int) *batchCache {
	c := &batchCache{capacity: capacity, shards: make([]cachedShard, shards)}
	for i := range c.shards {
		c.shards[i] = cachedShard{turn: make(chan struct{}, 1), recordSize: 512}
	}
	return c
}

// turn waits until nobody else is fetching for the shard.
func (c *batchCache) turn(ctx context.Context, shard int) (release func(), err error) {
	turn := c.shards[shard].turn
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// search returns the index of the first batch that ends after offset.
func (s *cachedShard) search(offset int64) int {
	return sort.Search(len(s.batches), func(i int) bool { return s.batches[i].next > offset })
}

func (c *batchCache) get(shard int, log, offset int64) (batch, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.shards[shard]
	if i := s.search(offset); s.log == log && offset >= s.start && i < len(s.batches) && s.batches[i].base <= offset {
		return s.batches[i], true
	}
	return batch{}, false
}

// recordSize is the mean size of the shard's records in its latest fetch.
func (c *batchCache) recordSize(shard int) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shards[shard].recordSize
}

func (c *batchCache) put(shard int, log int64, ch chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.shards[shard]
	if s.log != log {
		c.remove(s, 0, len(s.batches))
		s.log, s.start = log, 0
	}
	s.start = max(s.start, ch.logStart)
	var size, count int64
	for _, b := range ch.batches {
		size, count = size+int64(len(b.data))+batchOverhead, count+int64(b.count)
		c.insert(s, b)
	}
	s.recordSize = size/max(count, 1) + 1
}

// replace swaps a batch that is still kept for another form of it.
func (c *batchCache) replace(shard int, log int64, b batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.shards[shard]
	if i := s.search(b.base); s.log == log && i < len(s.batches) && s.batches[i].base == b.base && s.batches[i].epoch == b.epoch {
		c.remove(s, i, i+1)
		c.insert(s, b)
	}
}

func (c *batchCache) insert(s *cachedShard, b batch) {
	size := len(b.data) + batchOverhead
	if i := s.search(b.base); size > c.capacity || i < len(s.batches) && s.batches[i].base < b.next {
		return
	}
	// Tenants go over the same stretch one after another. If it is larger than the cache, evicting
	// the oldest would miss every time; evicting at random does not.
	for c.size+size > c.capacity {
		if victim := &c.shards[rand.N(len(c.shards))]; len(victim.batches) > 0 {
			i := rand.N(len(victim.batches))
			c.remove(victim, i, i+1)
		}
	}
	b.data = bytes.Clone(b.data)
	s.batches = slices.Insert(s.batches, s.search(b.base), b)
	c.size += size
}

// dropBefore forgets what is being trimmed.
func (c *batchCache) dropBefore(shard int, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.shards[shard]
	s.start = max(s.start, offset)
	c.remove(s, 0, s.search(offset))
}

// dropFrom forgets what may have been written anew, in a log that lost its tail.
func (c *batchCache) dropFrom(shard int, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.shards[shard]
	s.start = min(s.start, offset)
	c.remove(s, s.search(offset), len(s.batches))
}

func (c *batchCache) remove(s *cachedShard, from, to int) {
	for _, b := range s.batches[from:to] {
		c.size -= len(b.data) + batchOverhead
	}
	s.batches = slices.Delete(s.batches, from, to)
}
