package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/coalesce"
	"github.com/weir/weir/internal/message/delivery"
)

const (
	// writesPerBroker also bounds the connections of kafka-go's Transport, which opens one for each request in flight.
	writesPerBroker = 4
	// layoutAge is how long a topic's partitions are used before the client is asked again.
	layoutAge = time.Second
)

// Producer appends to partitions, on all in-sync replicas. Concurrent appends to one partition share a batch.
//
// Each partition has one batch in flight, with a producer id and a sequence number. So a batch
// whose answer is lost can be sent again, and a try that lands late is not stored twice.
type Producer struct {
	client      *kafka.Client
	compression kafka.Compression
	// plain is set once the cluster has refused that compression.
	plain  atomic.Bool
	joined *coalesce.Coalescer[Partition, *job]

	mu sync.Mutex
	// fresh begins a partition's sequence. No partition that lacks one has ever used its producer id.
	fresh     *sequence
	sequences map[Partition]sequence
	layouts   map[string]layout
	turns     map[int]chan struct{} // by broker
	tidy      time.Time
}

// layout is the id of each partition's leader.
type layout struct {
	leaders []int
	at      time.Time
}

// job is one Append.
type job struct {
	records []Record
	// batch is the one that holds the records, or withdrawn once Append has returned without any.
	batch  atomic.Pointer[batch]
	offset int64
}

var withdrawn = new(batch)

// NewProducer returns a producer that joins appends into batches of up to joinBytes.
func NewProducer(client *kafka.Client, compression kafka.Compression, joinBytes int) *Producer {
	p := &Producer{
		client: client, compression: compression,
		sequences: map[Partition]sequence{}, layouts: map[string]layout{}, turns: map[int]chan struct{}{},
	}
	p.joined = coalesce.New(math.MaxInt32, joinBytes, p.write) // turn bounds the writes
	return p
}

// Append stores the records, of about size bytes, together and in order, and returns the first's offset.
// It keeps them. A record whose time the topic refuses gets the present.
//
// After an error nothing is stored, unless the error is a *Doubt.
func (p *Producer) Append(ctx context.Context, to Partition, records []Record, size int) (int64, error) {
	j := &job{records: records}
	err := p.joined.Submit(ctx, to, []*job{j}, size)
	if err == nil {
		return j.offset, nil
	}
	err = fmt.Errorf("produce to %s: %w", to, err)
	if b := j.batch.Swap(withdrawn); b != nil {
		return 0, &Doubt{err, p, b}
	}
	return 0, err
}

// write is never concurrent for one partition.
func (p *Producer) write(ctx context.Context, to Partition, jobs []*job, begin func()) (err error) {
	begin()
	for range 3 {
		if err = p.writeOnce(ctx, to, jobs); !lostPlace(err) && !IsAny(err, kafka.InvalidTimestamp, kafka.UnsupportedCompressionType) {
			break
		}
	}
	if IsRefusal(err) {
		return &delivery.RejectedError{Err: err} // so that a joined batch is written again in parts
	}
	return err
}

// clearTimes clears those of the refused records, or of all if the broker has named none.
func clearTimes(jobs []*job, refused map[int]error) {
	index := 0
	for _, j := range jobs {
		for i := range j.records {
			if len(refused) == 0 || refused[index] != nil {
				j.records[i].Time = time.Time{}
			}
			index++
		}
	}
}

func (p *Producer) writeOnce(ctx context.Context, to Partition, jobs []*job) error {
	at, err := p.sequence(ctx, to)
	if err != nil {
		return err
	}
	b := &batch{to: to, at: at, turn: make(chan struct{}, 1)}
	defer b.release()
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return !j.batch.CompareAndSwap(nil, b) })
	var records []Record
	for _, j := range jobs {
		records = append(records, j.records...)
	}
	compression := p.compression
	if p.plain.Load() {
		compression = 0
	}
	var res *kafka.ProduceResponse
	if b.data, err = encode(records, compression, at); err == nil {
		res, err = p.send(ctx, b)
	}
	p.advance(b, len(records), err)
	switch {
	case errors.Is(err, kafka.InvalidTimestamp):
		clearTimes(jobs, res.RecordErrors)
	case errors.Is(err, kafka.UnsupportedCompressionType):
		p.plain.Store(true)
	}
	before := 0
	for _, j := range jobs {
		if err == nil {
			j.offset, before = res.BaseOffset+int64(before), before+len(j.records)
		} else if !b.doubt {
			j.batch.CompareAndSwap(b, nil)
		}
	}
	return err
}

// Partitions returns how many the topic has.
func (p *Producer) Partitions(ctx context.Context, topic string) (int, error) {
	leaders, err := p.leaders(ctx, topic)
	return len(leaders), err
}

func (p *Producer) leaders(ctx context.Context, topic string) ([]int, error) {
	p.mu.Lock()
	known := p.layouts[topic]
	p.mu.Unlock()
	now := time.Now()
	if now.Sub(known.at) < layoutAge {
		return known.leaders, nil
	}
	meta, err := p.client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	switch {
	case err != nil:
		return nil, err
	case len(meta.Topics) == 1 && meta.Topics[0].Error != nil:
		return nil, meta.Topics[0].Error
	case len(meta.Topics) != 1 || len(meta.Topics[0].Partitions) == 0:
		return nil, kafka.UnknownTopicOrPartition
	}
	leaders := make([]int, len(meta.Topics[0].Partitions))
	for _, partition := range meta.Topics[0].Partitions {
		if partition.ID >= 0 && partition.ID < len(leaders) {
			leaders[partition.ID] = partition.Leader.ID
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.After(p.tidy) {
		p.tidy = now.Add(time.Minute)
		maps.DeleteFunc(p.layouts, func(_ string, l layout) bool { return now.Sub(l.at) > layoutAge })
	}
	p.layouts[topic] = layout{leaders, now}
	return leaders, nil
}

// turn waits until the partition's leader has room for a request. A broker that hangs holds up no other.
func (p *Producer) turn(ctx context.Context, to Partition) (release func(), err error) {
	leaders, err := p.leaders(ctx, to.Topic)
	if err != nil {
		return nil, err
	}
	if int(to.Index) >= len(leaders) {
		return nil, kafka.UnknownTopicOrPartition
	}
	p.mu.Lock()
	turns := p.turns[leaders[to.Index]]
	if turns == nil {
		turns = make(chan struct{}, writesPerBroker)
		p.turns[leaders[to.Index]] = turns
	}
	p.mu.Unlock()
	select {
	case turns <- struct{}{}:
		return func() { <-turns }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
