package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/message"
)

const topicPartitions, recordsPerBatch = 6, 500

type kafkaPublisher struct {
	cluster  *kafkawire.Cluster
	producer *kafkawire.Producer
	topic    string
}

// openKafka publishes to the first topic, keyed by tenant. It creates those that are missing.
func openKafka(ctx context.Context, s settings.Kafka) (publisher, error) {
	cluster, err := kafkawire.New(wiring.KafkaCluster(s), nil)
	if err != nil {
		return nil, err
	}
	p := kafkaPublisher{cluster, kafkawire.NewProducer(cluster.Client(), kafka.Lz4, 0), s.Topics[0]}
	for _, topic := range s.Topics {
		if err := createTopic(ctx, cluster.Client(), topic); err != nil {
			p.close()
			return nil, fmt.Errorf("create topic %s: %w", topic, err)
		}
		cluster.Forget(topic)
	}
	return p, nil
}

// createTopic looks first, since a user who may write to a topic need not be allowed to create it.
func createTopic(ctx context.Context, client *kafka.Client, topic string) error {
	found, err := client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	if err != nil || len(found.Topics) == 1 && found.Topics[0].Error == nil {
		return err
	}
	created, err := client.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic: topic, NumPartitions: topicPartitions, ReplicationFactor: min(len(found.Brokers), 3),
		ConfigEntries: []kafka.ConfigEntry{{ConfigName: "retention.ms", ConfigValue: strconv.FormatInt(maxStreamAge.Milliseconds(), 10)}},
	}}})
	if err != nil || errors.Is(created.Errors[topic], kafka.TopicAlreadyExists) {
		return err
	}
	return created.Errors[topic]
}

func (p kafkaPublisher) publish(ctx context.Context, events []event) error {
	partitions, err := kafkawire.Retry(ctx, kafkawire.Passing, func() (int, error) { return p.producer.Partitions(ctx, p.topic) })
	if err != nil {
		return err
	}
	byPartition := make([][]kafkawire.Record, partitions)
	for _, e := range events {
		record := kafkawire.Record{Key: []byte(e.tenant), Value: e.body}
		for name, value := range e.headers() {
			record.Headers = append(record.Headers, kafka.Header{Key: name, Value: []byte(value)})
		}
		i := message.ShardOf(e.tenant, partitions)
		byPartition[i] = append(byPartition[i], record)
	}
	for i, records := range byPartition {
		for some := range slices.Chunk(records, recordsPerBatch) {
			if _, err := p.producer.Append(ctx, kafkawire.Partition{Topic: p.topic, Index: int32(i)}, some, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p kafkaPublisher) close() { p.cluster.Close() }
