package wiring

import (
	"context"
	"log/slog"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkabroker"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/sinks"
)

// compressions lacks "none", which is zero.
var compressions = map[string]kafka.Compression{"zstd": kafka.Zstd, "lz4": kafka.Lz4, "snappy": kafka.Snappy, "gzip": kafka.Gzip}

// KafkaCluster says how to reach a cluster.
func KafkaCluster(k settings.Kafka) kafkawire.Config {
	return kafkawire.Config{
		Brokers: k.Brokers, TLS: k.CurrentTLS, SASL: k.SASL, User: k.User, Credential: k.Credential,
		Extensions: k.Extensions, ClientID: k.ClientID,
	}
}

// KafkaSinkCluster says how to reach a Kafka sink's cluster.
func KafkaSinkCluster(s settings.Sink) kafkawire.Config {
	config := KafkaCluster(s.Kafka)
	if s.OwnCluster {
		config.Variables = "WEIR_SINK_KAFKA_"
	}
	return config
}

// KafkaConfig describes a pool whose source is Kafka.
func KafkaConfig(s *settings.Settings, log *slog.Logger) kafkabroker.Config {
	k := s.Kafka
	return kafkabroker.Config{
		Cluster: KafkaCluster(k), Rack: k.Rack, Compression: compressions[k.Compression],
		Topics: k.Topics, Group: k.Group, StartLatest: s.StartLatest, SessionTimeout: k.SessionTimeout, LeaseTTL: s.LeaseTTL,
		InboxTopic: k.InboxTopic, DelayTopic: k.DelayTopic, Shards: s.Shards,
		ReplicationFactor: k.ReplicationFactor, TopicConfig: k.TopicConfig, Log: log,
	}
}

func openKafkaBroker(ctx context.Context, s *settings.Settings, log *slog.Logger) (broker.Broker, error) {
	b, err := kafkabroker.Open(ctx, KafkaConfig(s, log))
	if err != nil {
		return nil, err
	}
	return b, nil
}

func openKafka(to output, log *slog.Logger) (sinks.BatchSink, func(), error) {
	cluster, err := kafkawire.New(KafkaSinkCluster(to.Sink), log)
	if err != nil {
		return nil, nil, err
	}
	sink, err := sinks.NewKafkaCompressed(cluster.Client(), string(to.Target), compressions[to.Kafka.Compression])
	if err != nil {
		return nil, nil, to.bad(err)
	}
	return sink, cluster.Close, nil
}
