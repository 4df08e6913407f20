package kafkawire

import (
	"context"
	"fmt"
	"math"

	"github.com/segmentio/kafka-go"
)

// sequence is a producer's place in one partition. Kafka stores each place at most once.
type sequence struct {
	producer int64 // -1 if the cluster gives this user no producer id
	epoch    int16
	next     int32
}

func (p *Producer) sequence(ctx context.Context, to Partition) (sequence, error) {
	if at, ok := p.place(to, nil); ok {
		return at, nil
	}
	fresh, err := Retry(ctx, Passing, func() (*sequence, error) {
		res, err := p.client.InitProducerID(ctx, &kafka.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1})
		if err == nil {
			err = res.Error
		}
		switch {
		case IsAny(err, kafka.ClusterAuthorizationFailed, ErrUnsupported):
			return &sequence{producer: -1}, nil // before Kafka 2.8 an id takes an ACL of its own
		case err != nil:
			return nil, fmt.Errorf("get a producer id: %w", err)
		}
		return &sequence{producer: int64(res.Producer.ProducerID), epoch: int16(res.Producer.ProducerEpoch)}, nil
	})
	if err != nil {
		return sequence{}, err
	}
	at, _ := p.place(to, fresh)
	return at, nil
}

// place returns the partition's sequence, or begins one if there is a fresh producer id.
func (p *Producer) place(to Partition, fresh *sequence) (sequence, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if fresh != nil {
		p.fresh = fresh
	}
	if _, ok := p.sequences[to]; !ok && p.fresh != nil {
		p.sequences[to] = *p.fresh
	}
	at, ok := p.sequences[to]
	return at, ok
}

// advance moves the partition's sequence past a stored batch. One that was in doubt keeps its producer
// id for itself, and the partition goes on under another.
func (p *Producer) advance(b *batch, count int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch at := b.at; {
	case err == nil:
		at.next = int32((int64(at.next) + int64(count)) & math.MaxInt32)
		p.sequences[b.to] = at
	case b.everDoubted || lostPlace(err) || at.producer < 0:
		delete(p.sequences, b.to)
		if p.fresh != nil && p.fresh.producer == at.producer {
			p.fresh = nil
		}
	}
}
