package kafkabroker

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// chunkBytes is how much is fetched of a partition at once, and how much a handler gets at once.
const chunkBytes = 1 << 20

// position is the next offset to read, and the leader epoch of the batch before it, or -1. With
// that epoch a broker can tell whether its log still holds what the reader has read.
type position struct {
	offset int64
	epoch  int32
}

func unchecked(offset int64) position { return position{offset, -1} }

// chunk is a fetch's answer for one partition. It may begin before the offset that was asked for.
type chunk struct {
	err      error
	logStart int64
	// batches are those that hold committed records.
	batches []batch
	// next is after the last batch, markers and aborted ones included; zero if none came.
	next position
	size int
	// diverged, if set, is where the broker's log and what the reader has read part.
	diverged *position
	// replica is the broker in the reader's rack that should be asked instead, or -1.
	replica   int32
	throttled bool
}

// want is a partition, and where to fetch it from.
type want struct {
	partition
	position
	// leaderEpoch makes a broker refuse once leadership has moved. Without it a former leader
	// goes on answering as a follower, even if it no longer replicates.
	leaderEpoch int32
}

// restraint is how many times the size of fetches is halved, for a byte-rate quota. Kafka answers a fetch
// that would pass the quota with nothing. One that asks for about ten seconds' worth would never be served.
type restraint int

// maxRestraint takes the largest fetch down to 4 KiB. A broker gives at least one whole batch, whatever the size.
const maxRestraint = 10

func (r restraint) of(size int) int { return max(size>>r, 1) }

// after returns the restraint for the fetch that follows an answer.
func (r restraint) after(throttled bool) restraint {
	if throttled {
		return min(r+2, maxRestraint)
	}
	return max(r-1, 0)
}

// fetchRequest keeps the order of wants, since a broker serves them in order until total is used up.
func fetchRequest(wants []want, each, total int, wait time.Duration) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.IsolationLevel = 12, readCommitted // later versions name topics by id
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = kafkawire.Millis(wait), 1, int32(total)
	for i, w := range wants {
		if i == 0 || wants[i-1].Topic != w.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: w.Topic})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = w.Index, int32(each)
		p.FetchOffset, p.LastFetchedEpoch, p.CurrentLeaderEpoch = w.offset, w.epoch, w.leaderEpoch
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, p)
	}
	return req
}

// fetch leaves the batches encoded. kafka-go's decoder would keep aborted records, lose the end
// of a compacted batch, and decompress a whole response at once.
func (c cluster) fetch(ctx context.Context, to kafkawire.Route, req *kmsg.FetchRequest) (map[partition]chunk, error) {
	to = to.Waiting(time.Duration(req.MaxWaitMillis) * time.Millisecond)
	res, err := kafkawire.CallRaw[*kmsg.FetchResponse](ctx, c.Cluster, to, req, 5)
	if err != nil {
		return nil, err
	}
	chunks := map[partition]chunk{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			chunks[partition{Topic: t.Topic, Index: p.Partition}] = chunk{replica: -1, throttled: res.ThrottleMillis > 0}
		}
	}
	size := 0
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			size += len(p.RecordBatches)
		}
	}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if len(p.RecordBatches) < size/2 {
				p.RecordBatches = bytes.Clone(p.RecordBatches) // a small chunk that waits must not keep the whole response alive
			}
			chunks[partition{Topic: t.Topic, Index: p.Partition}] = readChunk(p)
		}
	}
	return chunks, kafkawire.Code(res.ErrorCode)
}

func readChunk(p kmsg.FetchResponseTopicPartition) chunk {
	ch := chunk{err: kafkawire.Code(p.ErrorCode), logStart: p.LogStartOffset, replica: p.PreferredReadReplica}
	if d := p.DivergingEpoch; ch.err == nil && d.EndOffset >= 0 && d.Epoch >= 0 {
		ch.diverged = &position{d.EndOffset, d.Epoch}
	}
	if ch.err != nil || ch.diverged != nil {
		return ch
	}
	all, err := splitBatches(p.RecordBatches)
	if len(all) == 0 {
		ch.err = err // otherwise the next fetch begins at the fault, and reports it
		return ch
	}
	last := all[len(all)-1]
	ch.next, ch.size = position{last.next, last.epoch}, len(p.RecordBatches)
	ch.batches = committed(all, p.AbortedTransactions)
	return ch
}

type abort = kmsg.FetchResponseTopicPartitionAbortedTransaction

// committed drops markers and the batches of aborted transactions.
func committed(batches []batch, aborts []abort) []batch {
	slices.SortFunc(aborts, func(a, b abort) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	kept := batches[:0]
	for _, b := range batches {
		for ; len(aborts) > 0 && aborts[0].FirstOffset < b.next; aborts = aborts[1:] {
			aborting[aborts[0].ProducerID] = true
		}
		switch {
		case b.attributes.Control():
			delete(aborting, b.producer)
		case !b.attributes.Transactional() || !aborting[b.producer]:
			kept = append(kept, b)
		}
	}
	return kept
}
