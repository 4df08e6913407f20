package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/segmentio/kafka-go"
)

const (
	// kafkaWriteBytes keeps a produce request well under the default max.message.bytes of about 1 MiB.
	kafkaWriteBytes = 512 << 10
	// kafkaWritesPerBroker also bounds the connections, since kafka-go opens one for each request in flight.
	kafkaWritesPerBroker = 4
	maxTopicBytes        = 249
)

var legalTopic = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

type kafkaSink struct {
	client *kafka.Client
	topic  template

	mu sync.Mutex
	// brokers has a coalescer for each leader, so that one that hangs holds up no other.
	brokers map[int]*coalescer[topicPartition, kafkaRecord]
}

type topicPartition struct {
	topic     string
	partition int
}

// kafkaRecord is a copy of a message. Unlike a kafka.Record, it can be produced more than once.
type kafkaRecord struct {
	key, value []byte
	headers    []kafka.Header
}

// NewKafka returns a sink that produces to topic, in which {tenant} is filled in. It creates no topic.
// A message is delivered when all in-sync replicas have it.
func NewKafka(client *kafka.Client, topic string) (BatchSink, error) {
	if client == nil {
		return nil, errors.New("the Kafka sink has no client")
	}
	t := parseTemplate(topic)
	if sample := t.fill("t"); len(sample) > maxTopicBytes || !legalTopic.MatchString(sample) || sample == "." || sample == ".." {
		return nil, fmt.Errorf("the Kafka sink's topic %.100q must be up to %d letters, digits, dots, underscores "+
			"and hyphens, with no placeholder but {tenant}", topic, maxTopicBytes)
	}
	return &kafkaSink{client: client, topic: t, brokers: map[int]*coalescer[topicPartition, kafkaRecord]{}}, nil
}

// Send produces m.
func (k *kafkaSink) Send(ctx context.Context, m Message) error { return sendOne(ctx, k, m) }

// SendBatch produces batch in order. Neighbours for one partition share a request; the next
// partition waits for its answer, since only then can no message overtake a failed one.
func (k *kafkaSink) SendBatch(ctx context.Context, batch []Message) (int, error) {
	if len(batch) == 0 {
		return 0, nil
	}
	topic := k.topic.fill(topicToken(batch[0].Tenant))
	if len(topic) > maxTopicBytes {
		return 0, rejected(fmt.Errorf("the tenant's name makes the topic's longer than %d bytes", maxTopicBytes))
	}
	layout, err := k.layout(ctx, topic)
	if err != nil {
		return 0, busy(fmt.Errorf("look up topic %s: %w", topic, err))
	}
	return sendRuns(batch, layout.leadingRun, func(run []Message) error {
		partition := layout.partition(&run[0])
		broker, to := k.broker(layout.leaders[partition]), topicPartition{topic, partition}
		records, size := make([]kafkaRecord, len(run)), 0
		for i := range run {
			records[i] = newKafkaRecord(&run[i], fullKafkaHeaders(&run[i]))
			size += estimateSize(&run[i])
		}
		err := broker.submit(ctx, to, records, size)
		if len(run) == 1 && errors.Is(err, kafka.MessageSizeTooLarge) {
			return broker.submit(ctx, to, []kafkaRecord{newKafkaRecord(&run[0], plainKafkaHeaders(&run[0]))}, size)
		}
		return err
	})
}

// topicToken differs for different tenants. It escapes dots, which Kafka confuses with underscores.
func topicToken(tenant string) string {
	return escapeBytes(tenant, '_', func(b byte) bool {
		return b == '-' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
	})
}

// topicLayout holds a topic's partition numbers, in order, and the leader of each.
type topicLayout struct{ partitions, leaders []int }

// layout is answered from the transport's cache.
func (k *kafkaSink) layout(ctx context.Context, topic string) (topicLayout, error) {
	meta, err := k.client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return topicLayout{}, err
	}
	if len(meta.Topics) == 1 && meta.Topics[0].Error != nil {
		return topicLayout{}, meta.Topics[0].Error
	}
	if len(meta.Topics) != 1 || len(meta.Topics[0].Partitions) == 0 {
		return topicLayout{}, kafka.UnknownTopicOrPartition
	}
	found := meta.Topics[0].Partitions
	slices.SortFunc(found, func(a, b kafka.Partition) int { return a.ID - b.ID })
	l := topicLayout{partitions: make([]int, len(found)), leaders: make([]int, len(found))}
	for i, p := range found {
		l.partitions[i], l.leaders[i] = i, p.Leader.ID
	}
	return l, nil
}

// partition chooses as the Java client does, with the tenant for a missing key.
func (l topicLayout) partition(m *Message) int {
	key := m.Key
	if key == nil {
		key = []byte(m.Tenant)
	}
	return kafka.Murmur2Balancer{Consistent: true}.Balance(kafka.Message{Key: key}, l.partitions...)
}

func (l topicLayout) leadingRun(batch []Message) []Message {
	n, first := 1, l.partition(&batch[0])
	for n < len(batch) && l.partition(&batch[n]) == first {
		n++
	}
	return leadingRun(batch[:n], kafkaWriteBytes)
}

func (k *kafkaSink) broker(id int) *coalescer[topicPartition, kafkaRecord] {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.brokers[id] == nil {
		k.brokers[id] = newCoalescer(kafkaWritesPerBroker, kafkaWriteBytes, k.produce)
	}
	return k.brokers[id]
}

func (k *kafkaSink) produce(ctx context.Context, to topicPartition, copies []kafkaRecord, begin func()) error {
	records := make([]kafka.Record, len(copies))
	for i, r := range copies {
		records[i] = kafka.Record{Key: kafka.NewBytes(r.key), Value: kafka.NewBytes(r.value), Headers: r.headers}
	}
	begin()
	resp, err := k.client.Produce(ctx, &kafka.ProduceRequest{
		Topic: to.topic, Partition: to.partition, RequiredAcks: kafka.RequireAll,
		Records: kafka.NewRecordReader(records...),
	})
	if err == nil {
		err = resp.Error
	}
	if err != nil {
		return kafkaOutcome(fmt.Errorf("produce to %s, partition %d: %w", to.topic, to.partition, err))
	}
	return nil
}

func kafkaOutcome(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return busy(err)
	}
	switch code, _ := errors.AsType[kafka.Error](err); {
	case code == kafka.MessageSizeTooLarge, code == kafka.RecordListTooLarge, code == kafka.InvalidRecord:
		return rejected(err)
	case code == kafka.RequestTimedOut, code == kafka.InvalidMessage, code == kafka.Unknown, isTimeout(err):
		return err
	}
	return busy(err)
}

func newKafkaRecord(m *Message, headers []kafka.Header) kafkaRecord {
	return kafkaRecord{key: bytes.Clone(m.Key), value: bytes.Clone(m.Body), headers: headers}
}

// fullKafkaHeaders returns m's headers, in order, and then Weir's own.
func fullKafkaHeaders(m *Message) []kafka.Header {
	headers := make([]kafka.Header, 0, len(m.Headers)+2)
	for _, h := range m.Headers {
		if hasPrefixFold(h.Name, weirPrefix) {
			h.Name = inertPrefix + h.Name
		}
		if !strings.EqualFold(h.Name, headerIdempotencyKey) {
			headers = append(headers, kafka.Header{Key: h.Name, Value: bytes.Clone(h.Value)})
		}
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
