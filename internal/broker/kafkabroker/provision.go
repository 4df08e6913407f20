package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

const (
	// segmentBytes bounds the disk that a trimmed partition still takes: Kafka frees whole segments.
	segmentBytes = 64 << 20
	// wrapping bounds what a batch of one record adds to MaxRecord: base64, the key and framing.
	wrapping = broker.MaxEnvelope/3 + message.MaxTenantBytes + 256
	// minMessageBytes leaves room for the largest envelope.
	minMessageBytes = 64 << 10
)

// provision checks the source, and creates or checks Weir's topics. It returns how large a record they take.
func (b *Broker) provision(ctx context.Context) (room int, err error) {
	sources, err := b.source.describe(ctx)
	if err != nil {
		return 0, err
	}
	replicas := 1
	for _, info := range sources {
		replicas = max(replicas, info.replicas)
	}
	room = math.MaxInt
	for _, l := range []*topicLog{b.inbox.topicLog, b.delay.topicLog} {
		if err := b.ensure(ctx, l, replicas); err != nil {
			return 0, err
		}
		configs, err := retry(ctx, passing, func() (map[string]string, error) { return b.cluster.configs(ctx, l.topic) })
		if err != nil {
			return 0, fmt.Errorf("read the settings of topic %q: %w", l.topic, err)
		}
		limit, err := checkConfigs(l.topic, configs)
		if err != nil {
			return 0, err
		}
		room = min(room, limit-wrapping)
	}
	return room, nil
}

func (b *Broker) ensure(ctx context.Context, l *topicLog, replicas int) error {
	info, err := retry(ctx, passing, func() (topicInfo, error) {
		for created := false; ; created = true {
			asked := time.Now()
			now, err := b.cluster.describeOnce(ctx, []string{l.topic})
			if err != nil {
				return topicInfo{}, err
			}
			if info, ok := now[l.topic]; ok {
				l.observe(info.id, asked)
				return info, nil
			}
			if created {
				return topicInfo{}, fmt.Errorf("topic %q: %w", l.topic, kafka.UnknownTopicOrPartition)
			}
			if err := b.create(ctx, l.topic, replicas); err != nil {
				return topicInfo{}, fmt.Errorf("create topic %q: %w", l.topic, err)
			}
		}
	})
	if err != nil {
		return err
	}
	return b.checkPartitions(l.topic, info)
}

func (b *Broker) checkPartitions(topic string, info topicInfo) error {
	if len(info.leaders) < b.shards {
		return setupError("topic %q has %d partitions, but WEIR_SHARDS is %d: add partitions, one for each shard",
			topic, len(info.leaders), b.shards)
	}
	return nil
}

func (b *Broker) create(ctx context.Context, topic string, replicas int) error {
	configs := []kafka.ConfigEntry{
		{ConfigName: "cleanup.policy", ConfigValue: "delete"},
		{ConfigName: "retention.ms", ConfigValue: "-1"},
		{ConfigName: "retention.bytes", ConfigValue: "-1"},
		{ConfigName: "segment.bytes", ConfigValue: strconv.Itoa(segmentBytes)},
	}
	if replicas >= 3 {
		// Kafka's default of 1 lets "all replicas" shrink to the leader alone.
		configs = append(configs, kafka.ConfigEntry{ConfigName: "min.insync.replicas", ConfigValue: "2"})
	}
	res, err := b.cluster.client.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{
		{Topic: topic, NumPartitions: b.shards, ReplicationFactor: replicas, ConfigEntries: configs},
	}})
	if err != nil {
		return b.cluster.failed(err)
	}
	switch err := res.Errors[topic]; {
	case err == nil:
		b.source.log.Info("created topic", "topic", topic, "partitions", b.shards, "replicas", replicas)
	case !errors.Is(err, kafka.TopicAlreadyExists):
		return err
	}
	return nil
}

func (c *cluster) configs(ctx context.Context, topic string) (map[string]string, error) {
	res, err := call[*describeconfigs.Response](ctx, c, anyBroker, 0, &describeconfigs.Request{
		Resources: []describeconfigs.RequestResource{{
			ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: topic,
			ConfigNames: []string{
				"cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes", minInSync, uncleanElection,
			},
		}},
	})
	if err != nil {
		return nil, err
	}
	if len(res.Resources) != 1 {
		return nil, errMalformed
	}
	configs := map[string]string{}
	for _, entry := range res.Resources[0].ConfigEntries {
		configs[entry.ConfigName] = entry.ConfigValue
	}
	return configs, codeError(res.Resources[0].ErrorCode)
}

// checkConfigs refuses settings under which Kafka would remove records by itself, and returns max.message.bytes.
func checkConfigs(topic string, configs map[string]string) (int, error) {
	var found, fixes []string
	require := func(ok bool, name, value string) {
		if !ok {
			found, fixes = append(found, fmt.Sprintf("%s=%q", name, configs[name])), append(fixes, name+"="+value)
		}
	}
	require(strings.TrimSpace(configs["cleanup.policy"]) == "delete", "cleanup.policy", "delete")
	for _, name := range []string{"retention.ms", "retention.bytes"} {
		n, err := strconv.ParseInt(configs[name], 10, 64)
		require(err == nil && (n < 0 || n == math.MaxInt64), name, "-1")
	}
	limit, err := strconv.Atoi(configs["max.message.bytes"])
	require(err == nil && limit >= minMessageBytes, "max.message.bytes", strconv.Itoa(chunkBytes))
	if len(found) > 0 {
		return 0, setupError("topic %q has %s, which would lose waiting messages: run kafka-configs --alter --topic %s --add-config %s",
			topic, strings.Join(found, " and "), topic, strings.Join(fixes, ","))
	}
	return limit, nil
}
