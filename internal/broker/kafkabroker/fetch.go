package kafkabroker

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// chunkBytes is how much is fetched of a partition at once, and how much a handler gets at once.
const chunkBytes = 1 << 20

// chunk is a fetch's answer for one partition. It may begin before the offset that was asked for.
type chunk struct {
	err      error
	logStart int64
	// batches are those that hold committed records.
	batches []batch
	// next is the offset after the last batch, markers and aborted ones included; 0 if none came.
	next int64
	size int
}

// want is a partition, and the offset to fetch it from.
type want struct {
	partition
	offset int64
}

// fetchRequest keeps the order of wants, since a broker serves them in order until total is used up.
func fetchRequest(wants []want, each, total int, wait time.Duration) *fetch.Request {
	req := &fetch.Request{
		ReplicaID: -1, MaxWaitTime: millis(wait), MinBytes: 1, MaxBytes: int32(total),
		IsolationLevel: readCommitted, SessionEpoch: -1,
	}
	for i, w := range wants {
		if i == 0 || wants[i-1].topic != w.topic {
			req.Topics = append(req.Topics, fetch.RequestTopic{Topic: w.topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, fetch.RequestPartition{
			Partition: w.index, CurrentLeaderEpoch: -1, FetchOffset: w.offset, LogStartOffset: -1, PartitionMaxBytes: int32(each),
		})
	}
	return req
}

// fetch leaves the batches encoded. kafka-go's decoder would keep aborted records, and lose the
// end of a compacted batch.
func (c *cluster) fetch(ctx context.Context, to route, req *fetch.Request) (map[partition]chunk, error) {
	wait := time.Duration(req.MaxWaitTime) * time.Millisecond
	return converse(ctx, c, protocol.Fetch, to, wait, func(conn io.ReadWriter, version int16) (map[partition]chunk, error) {
		if version < 5 {
			return nil, setupError("the brokers in WEIR_KAFKA_BROKERS are older than Kafka 0.11")
		}
		if err := protocol.WriteRequest(conn, version, correlationID, clientID, req); err != nil {
			return nil, err
		}
		body, err := readResponse(conn)
		if err != nil {
			return nil, err
		}
		return parseFetch(body, version)
	})
}

// parseFetch reads versions 5 to 11.
func parseFetch(body []byte, version int16) (map[partition]chunk, error) {
	c := &cursor{rest: body}
	c.int32() // throttle time
	if version >= 7 {
		if err := codeError(c.int16()); err != nil {
			return nil, err
		}
		c.int32() // session
	}
	chunks := map[partition]chunk{}
	for range c.count(int64(c.int32())) {
		topic := string(c.take(int64(c.int16())))
		for range c.count(int64(c.int32())) {
			p := partition{topic, c.int32()}
			chunks[p] = parseChunk(c, version, len(body))
		}
	}
	return chunks, c.err
}

// abort names a transaction that was aborted, by its producer and first offset.
type abort struct{ producer, first int64 }

func parseChunk(c *cursor, version int16, responseSize int) chunk {
	ch := chunk{err: codeError(c.int16())}
	_, _, ch.logStart = c.int64(), c.int64(), c.int64() // high watermark, last stable offset
	var aborts []abort
	for range c.count(int64(c.int32())) {
		aborts = append(aborts, abort{c.int64(), c.int64()})
	}
	if version >= 11 {
		c.int32() // preferred replica
	}
	data := c.take(int64(c.int32()))
	if ch.err != nil {
		return ch
	}
	if len(data) < responseSize/2 {
		data = bytes.Clone(data) // a small chunk that waits must not keep the whole response alive
	}
	all, err := splitBatches(data)
	if len(all) == 0 {
		ch.err = err // otherwise the next fetch begins at the fault, and reports it
		return ch
	}
	ch.next, ch.size = all[len(all)-1].next, len(data)
	ch.batches = committed(all, aborts)
	return ch
}

// committed drops markers and the batches of aborted transactions.
func committed(batches []batch, aborts []abort) []batch {
	slices.SortFunc(aborts, func(a, b abort) int { return cmp.Compare(a.first, b.first) })
	aborting := map[int64]bool{}
	kept := batches[:0]
	for _, b := range batches {
		for ; len(aborts) > 0 && aborts[0].first < b.next; aborts = aborts[1:] {
			aborting[aborts[0].producer] = true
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
