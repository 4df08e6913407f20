package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/kafkawire"
)

const (
	// kafkaWriteBytes keeps a produce request well under the default max.message.bytes of about 1 MiB.
	kafkaWriteBytes = 512 << 10
	maxTopicBytes   = 249
)

var legalTopic = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

type kafkaSink struct {
	producer *kafkawire.Producer
	topic    template
	ahead    unreported
}

// NewKafka returns a sink that produces to topic, in which {tenant} is filled in. It creates no topic.
// A message is delivered when all in-sync replicas have it. Batches are compressed with zstd.
func NewKafka(client *kafka.Client, topic string) (BatchSink, error) {
	return NewKafkaCompressed(client, topic, kafka.Zstd)
}

// NewKafkaCompressed is [NewKafka] with another compression, or with none if that is zero.
func NewKafkaCompressed(client *kafka.Client, topic string, compression kafka.Compression) (BatchSink, error) {
	if client == nil {
		return nil, errors.New("the Kafka sink has no client")
	}
	t := parseTemplate(topic)
	if sample := t.fill("t"); len(sample) > maxTopicBytes || !legalTopic.MatchString(sample) || sample == "." || sample == ".." {
		return nil, fmt.Errorf("the Kafka sink's topic %.100q must be up to %d letters, digits, dots, underscores "+
			"and hyphens, with no placeholder but {tenant}", topic, maxTopicBytes)
	}
	return &kafkaSink{producer: kafkawire.NewProducer(client, compression, kafkaWriteBytes), topic: t}, nil
}

// Send produces m.
func (k *kafkaSink) Send(ctx context.Context, m Message) error { return sendOne(ctx, k, m) }

// strand is a batch's messages for one partition, and how far they got.
type strand struct {
	to       kafkawire.Partition
	messages []Message
	// places are their indexes in the batch.
	places []int
	sent   int
	err    error
}

// SendBatch writes to all of the batch's partitions at once, and to each in order.
func (k *kafkaSink) SendBatch(ctx context.Context, batch []Message) (int, error) {
	if len(batch) == 0 {
		return 0, nil
	}
	topic := k.topic.fill(topicToken(batch[0].Tenant))
	if len(topic) > maxTopicBytes {
		return noteUnsent(ctx, 0, rejected(unsentError{fmt.Errorf("the tenant's name makes the topic's longer than %d bytes", maxTopicBytes)}))
	}
	partitions, err := k.producer.Partitions(ctx, topic)
	if err != nil {
		return noteUnsent(ctx, 0, busy(unsentError{fmt.Errorf("look up topic %s: %w", topic, err)}))
	}
	strands := divide(batch, topic, partitions)
	var others sync.WaitGroup
	for _, s := range strands[1:] {
		others.Go(func() { s.sent, s.err = k.sendStrand(ctx, s.to, s.messages) })
	}
	strands[0].sent, strands[0].err = k.sendStrand(ctx, strands[0].to, strands[0].messages)
	others.Wait()

	delivered := len(batch)
	for _, s := range strands {
		if s.err != nil && s.places[s.sent] < delivered {
			delivered, err = s.places[s.sent], s.err
		}
	}
	for _, s := range strands {
		reported, _ := slices.BinarySearch(s.places, delivered)
		k.ahead.remember(s.messages[min(reported, s.sent):s.sent], nil)
	}
	k.ahead.forget(batch[:delivered])
	return delivered, err
}

// divide chooses partitions as the Java client does, with the tenant for a missing key.
func divide(batch []Message, topic string, partitions int) (strands []*strand) {
	all, byPartition := make([]int, partitions), map[int]*strand{}
	for i := range all {
		all[i] = i
	}
	tenant := []byte(batch[0].Tenant)
	for i := range batch {
		key := batch[i].Key
		if key == nil {
			key = tenant
		}
		partition := kafka.Murmur2Balancer{Consistent: true}.Balance(kafka.Message{Key: key}, all...)
		s := byPartition[partition]
		if s == nil {
			s = &strand{to: kafkawire.Partition{Topic: topic, Index: int32(partition)}}
			byPartition[partition], strands = s, append(strands, s)
		}
		s.places = append(s.places, i)
	}
	if len(strands) == 1 {
		strands[0].messages = batch
		return strands
	}
	for _, s := range strands {
		s.messages = make([]Message, len(s.places))
		for i, place := range s.places {
			s.messages[i] = batch[place]
		}
	}
	return strands
}

// sendStrand passes over what an earlier call has stored, and sends the rest.
func (k *kafkaSink) sendStrand(ctx context.Context, to kafkawire.Partition, messages []Message) (int, error) {
	stored, err := k.ahead.settle(ctx, messages)
	if err != nil {
		return stored, kafkaOutcome(err, true)
	}
	next := func(rest []Message) []Message { return leadingRun(rest, kafkaWriteBytes) }
	sent, err := sendRuns(messages[stored:], next, func(run []Message) error {
		err := k.produce(ctx, to, run, fullKafkaHeaders)
		if len(run) == 1 && errors.Is(err, kafka.MessageSizeTooLarge) {
			return k.produce(ctx, to, run, plainKafkaHeaders)
		}
		return err
	})
	return stored + sent, err
}

func (k *kafkaSink) produce(ctx context.Context, to kafkawire.Partition, run []Message, headers func(*Message) []kafka.Header) error {
	records, size := make([]kafkawire.Record, len(run)), 0
	for i := range run {
		m := &run[i]
		records[i] = kafkawire.Record{Key: bytes.Clone(m.Key), Value: bytes.Clone(m.Body), Headers: headers(m), Time: m.Published}
		size += estimateSize(m)
	}
	_, err := k.producer.Append(ctx, to, records, size)
	doubt, doubted := errors.AsType[*kafkawire.Doubt](err)
	if doubted {
		k.ahead.remember(run, doubt)
	}
	return kafkaOutcome(err, doubted)
}

// kafkaOutcome uses an attempt only where the message itself may be the cause.
func kafkaOutcome(err error, doubted bool) error {
	switch {
	case err == nil, isRejected(err):
		return err
	case kafkawire.IsAny(err, kafka.RequestTimedOut, kafka.InvalidMessage, kafka.Unknown), doubted && isTimeout(err):
		return err
	}
	return busy(err)
}

// topicToken differs for different tenants. It escapes dots, which Kafka confuses with underscores.
func topicToken(tenant string) string {
	return escapeBytes(tenant, '_', func(b byte) bool {
		return b == '-' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
	})
}

// fullKafkaHeaders returns m's headers, in order, and then Weir's own.
func fullKafkaHeaders(m *Message) []kafka.Header {
	headers := make([]kafka.Header, 0, len(m.Headers)+3)
	for _, h := range m.Headers {
		if hasPrefixFold(h.Name, weirPrefix) {
			h.Name = inertPrefix + h.Name
		}
		if !strings.EqualFold(h.Name, headerIdempotencyKey) {
			headers = append(headers, kafka.Header{Key: h.Name, Value: bytes.Clone(h.Value)})
		}
	}
	if m.Class != "" {
		headers = append(headers, kafka.Header{Key: headerClass, Value: []byte(percentEncode(m.Class))})
	}
	return append(headers,
		kafka.Header{Key: headerTenant, Value: []byte(percentEncode(m.Tenant))},
		kafka.Header{Key: headerIdempotencyKey, Value: []byte(m.IdempotencyKey)})
}

// plainKafkaHeaders returns only the headers that need no prefix, so it is never larger than the producer's.
func plainKafkaHeaders(m *Message) []kafka.Header {
	var headers []kafka.Header
	for _, h := range m.Headers {
		if !hasPrefixFold(h.Name, weirPrefix) {
			headers = append(headers, kafka.Header{Key: h.Name, Value: bytes.Clone(h.Value)})
		}
	}
	return headers
}
