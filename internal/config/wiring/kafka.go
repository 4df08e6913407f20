package wiring

import (
	"context"
	"log/slog"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkabroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/sinks"
)

// KafkaConfig describes a pool whose source is Kafka.
func KafkaConfig(s *settings.Settings, log *slog.Logger) kafkabroker.Config {
	return kafkabroker.Config{
		Kafka: s.Kafka, Pool: s.Pool, Shards: s.Shards, StartLatest: s.StartLatest,
		LeaseTTL: s.LeaseTTL, SinkTopic: sinkBesideSource(s), Log: log,
	}
}

func openKafkaBroker(ctx context.Context, s *settings.Settings, log *slog.Logger) (broker.Broker, error) {
	b, err := kafkabroker.Open(ctx, KafkaConfig(s, log))
	if err != nil {
		return nil, err
	}
	return b, nil
}

func openKafka(s *settings.Settings) (sinks.Sink, func(), error) {
	client, err := kafkabroker.NewClient(s.Sink.Kafka)
	if err != nil {
		return nil, nil, err
	}
	sink, err := sinks.NewKafka(client, string(s.Sink.Target))
	if err != nil {
		return nil, nil, badSink(err)
	}
	return sink, client.Transport.(*kafka.Transport).CloseIdleConnections, nil
}
