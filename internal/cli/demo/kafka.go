package demo

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/kafkabroker"
	"github.com/weir/weir/internal/config/settings"
)

const topicPartitions = 6

type kafkaPublisher struct{ writer *kafka.Writer }

// openKafka publishes to the first topic, keyed by tenant. It creates those that are missing.
func openKafka(ctx context.Context, s settings.Kafka) (publisher, error) {
	client, err := kafkabroker.NewClient(s)
	if err != nil {
		return nil, err
	}
	p := kafkaPublisher{&kafka.Writer{
		Addr: client.Addr, Transport: client.Transport, Topic: s.Topics[0], Balancer: kafka.Murmur2Balancer{},
		RequiredAcks: kafka.RequireAll, BatchTimeout: time.Millisecond, MaxAttempts: 1,
	}}
	for _, topic := range s.Topics {
		if err := createTopic(ctx, client, topic); err != nil {
			p.close()
			return nil, fmt.Errorf("create topic %s: %w", topic, err)
		}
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
	messages := make([]kafka.Message, len(events))
	for i, e := range events {
		messages[i] = kafka.Message{Key: []byte(e.tenant), Value: e.body}
		for name, value := range e.headers() {
			messages[i].Headers = append(messages[i].Headers, kafka.Header{Key: name, Value: []byte(value)})
		}
	}
	return p.writer.WriteMessages(ctx, messages...)
}

func (p kafkaPublisher) close() {
	_ = p.writer.Close() // publish has returned every error
	p.writer.Transport.(*kafka.Transport).CloseIdleConnections()
}
