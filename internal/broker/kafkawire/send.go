package kafkawire

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// batch is encoded for one place in one partition. So it can be sent any number of times.
type batch struct {
	to Partition
	at sequence
	// turn has an element while nobody is sending the batch. Whoever took it owns the fields below.
	turn chan struct{}
	data []byte
	// doubt is set from when a try is sent until a broker says that it stored nothing of any try.
	doubt, stored bool
	// everDoubted stays set. Kafka checks records before it looks for a repeat, so a refusal can hide a stored try.
	everDoubted bool
}

func (b *batch) release() { b.turn <- struct{}{} }

// Doubt is the error of an append that may have been stored, or may yet be.
type Doubt struct {
	error
	producer *Producer
	batch    *batch
}

func (d *Doubt) Unwrap() error { return d.error }

// Settle ends the doubt by sending the same batch again, which Kafka stores at most once.
// If it returns false and no error, the records have to be appended anew.
func (d *Doubt) Settle(ctx context.Context) (stored bool, err error) {
	b := d.batch
	select {
	case <-b.turn:
		defer b.release()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if !b.stored && b.doubt && b.at.producer >= 0 {
		if _, err := d.producer.send(ctx, b); err != nil && b.doubt {
			return false, fmt.Errorf("produce to %s: %w", b.to, err)
		}
	}
	return b.stored, nil
}

// send tries until the batch is stored or refused, for a few seconds at most. It returns the last answer, if one came.
func (p *Producer) send(ctx context.Context, b *batch) (*kafka.ProduceResponse, error) {
	again := func(err error) bool { return Passing(err) && (b.at.producer >= 0 || !b.doubt) }
	return Retry(ctx, again, func() (*kafka.ProduceResponse, error) {
		release, err := p.turn(ctx, b.to)
		if err != nil {
			return nil, err
		}
		defer release()
		res, err := p.client.RawProduce(ctx, &kafka.RawProduceRequest{
			Topic: b.to.Topic, Partition: int(b.to.Index), RequiredAcks: kafka.RequireAll,
			RawRecords: protocol.RawRecordSet{Reader: bytes.NewReader(b.data)},
		})
		if err == nil {
			err = res.Error
		}
		switch {
		case err == nil || errors.Is(err, kafka.DuplicateSequenceNumber):
			b.stored = true
			return res, nil
		case IsRefusal(err) || lostPlace(err) || errors.Is(err, kafka.UnsupportedCompressionType):
			b.doubt = false
		case !wasNotSent(err) && !storedNothing(err):
			b.doubt, b.everDoubted = true, true
		}
		return res, err
	})
}

// IsRefusal reports whether Kafka will never take those records.
func IsRefusal(err error) bool {
	return IsAny(err, kafka.MessageSizeTooLarge, kafka.RecordListTooLarge, kafka.InvalidRecord, kafka.InvalidTimestamp)
}

// lostPlace reports whether the partition no longer knows the sequence, after a truncation or a long silence.
func lostPlace(err error) bool {
	return IsAny(err, kafka.OutOfOrderSequenceNumber, kafka.UnknownProducerId, kafka.InvalidProducerEpoch)
}

// storedNothing lists the answers that come before an append. NotLeaderForPartition can come after it.
func storedNothing(err error) bool {
	return IsAny(err, kafka.NotEnoughReplicas, kafka.UnknownTopicOrPartition, kafka.TopicAuthorizationFailed,
		kafka.ClusterAuthorizationFailed, kafka.InvalidMessage)
}
