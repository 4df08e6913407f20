package kafkabroker

import (
	"context"
	"time"

	"github.com/weir/weir/internal/message"
)

// Sample returns up to most of the source's recent messages, spread over its partitions. It joins no group, and changes nothing.
func Sample(ctx context.Context, cfg Config, most int) (messages []message.Message, _ error) {
	b, err := newBroker(cfg)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	topics, err := b.source.describe(ctx, 0)
	if err != nil {
		return nil, err
	}
	extents, err := b.cluster.extents(ctx, topics.partitions()...)
	if err != nil {
		return nil, err
	}
	var filled []partition
	for _, p := range topics.partitions() {
		if extents[p].end > extents[p].start {
			filled = append(filled, p)
		}
	}
	visits := min(len(filled), most)
	for i := range visits {
		p := filled[i*len(filled)/visits]
		// The last offsets may be those of markers, so the read starts further back than it has to.
		found, err := b.cluster.sample(ctx, p, max(extents[p].start, extents[p].end-int64(most)))
		if err != nil {
			return nil, err
		}
		messages = append(messages, found[max(len(found)-most/visits, 0):]...)
	}
	return messages, nil
}

func (c cluster) sample(ctx context.Context, p partition, from int64) (messages []message.Message, _ error) {
	ch, err := (&topicLog{cluster: c, topic: p.Topic}).fetch(ctx, int(p.Index), from, chunkBytes)
	if err != nil {
		return nil, err
	}
	for _, b := range ch.batches {
		for r, err := range b.records(from) {
			if err != nil {
				return nil, err
			}
			messages = append(messages, message.Message{
				Origin: message.Origin{Offset: r.offset, Time: r.millis * int64(time.Millisecond)},
				Topic:  p.Topic, Key: r.key, Body: r.value, Headers: r.headers,
			})
		}
	}
	return messages, nil
}
