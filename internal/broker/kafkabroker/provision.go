package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/wait"
)

const (
	// wrapping bounds what a batch of one record adds to MaxRecord: base64, the key and framing.
	wrapping = broker.MaxEnvelope/3 + message.MaxTenantBytes + 256
	// minMessageBytes leaves room for the largest envelope.
	minMessageBytes = 64 << 10
	// creationPatience is how long the brokers may take to serve a topic that the controller has created.
	creationPatience = 30 * time.Second

	maxMessage      = "max.message.bytes"
	segmentSize     = "segment.bytes"
	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"
)

// topicConfig holds a topic's settings by name.
type topicConfig map[string]string

// provision checks the source, and creates or checks Weir's topics. It returns how large a record they take.
func (b *Broker) provision(ctx context.Context) (room int, err error) {
	sources, err := b.source.describe(ctx, 0)
	if err != nil {
		return 0, err
	}
	own := []string{b.inbox.topic, b.delay.topic}
	for _, topic := range own {
		if err := b.ensure(ctx, topic, b.replicas(sources)); err != nil {
			return 0, err
		}
	}
	configs, err := b.cluster.configs(ctx, own...)
	if err != nil {
		return 0, err
	}
	room = math.MaxInt
	for _, topic := range own {
		limit, err := configs[topic].check(topic)
		if err != nil {
			return 0, err
		}
		room = min(room, limit-wrapping)
	}
	return room, nil
}

// outlastCreation repeats try while it fails only because a topic is new: one of Weir's, or the one that a cluster creates
// for its first group. A busy cluster takes longer over that than the few seconds for which each call of try persists.
func outlastCreation(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(creationPatience); ; {
		err := try()
		isNew := kafkawire.IsAny(err, kafka.UnknownTopicOrPartition, kafka.LeaderNotAvailable, kafka.GroupCoordinatorNotAvailable, kafka.GroupLoadInProgress)
		if !isNew || kafkawire.IsSetup(err) || time.Now().After(deadline) || !wait.For(ctx, kafkawire.RetryPause) {
			return err
		}
	}
}

// replicas is the replication factor for Weir's topics.
func (b *Broker) replicas(sources layout) int {
	most := 1
	for _, info := range sources {
		most = max(most, info.Replicas)
	}
	return cmp.Or(b.config.ReplicationFactor, most)
}

func (b *Broker) ensure(ctx context.Context, topic string, replicas int) error {
	created := false
	return persist(ctx, kafkawire.Passing, func() error {
		now, err := b.cluster.describeOnce(ctx, layoutAge, topic)
		if err != nil {
			return err
		}
		if info, ok := now[topic]; ok {
			return b.checkPartitions(topic, info)
		}
		defer b.cluster.Forget(topic)
		if !created {
			if err := b.create(ctx, topic, replicas, false); err != nil {
				return err
			}
			created = true
		}
		return fmt.Errorf("the brokers do not serve the new topic %q yet: %w", topic, kafka.UnknownTopicOrPartition)
	})
}

func (b *Broker) checkPartitions(topic string, info kafkawire.Topic) error {
	if len(info.Leaders) < b.config.Shards {
		return setupError("topic %q has %d partitions, but WEIR_SHARDS is %d: add partitions, one for each shard",
			topic, len(info.Leaders), b.config.Shards)
	}
	return nil
}

// create leaves out the settings that Weir merely prefers, where a hosted cluster
// forbids them. A rehearsal only asks whether it would work.
func (b *Broker) create(ctx context.Context, topic string, replicas int, rehearsal bool) error {
	// Kafka frees whole segments, so their size bounds the disk that a trimmed partition still takes.
	config := topicConfig{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", segmentSize: strconv.Itoa(64 << 20)}
	if replicas >= 3 {
		config[minInSync] = "2" // Kafka's default of 1 lets "all replicas" shrink to the leader alone
	}
	var err error
	for _, without := range [][]string{nil, {segmentSize}, {minInSync}, {segmentSize, minInSync}} {
		some := maps.Clone(config)
		maps.DeleteFunc(some, func(name, _ string) bool { return slices.Contains(without, name) })
		maps.Copy(some, b.config.TopicConfig)
		if err = b.createWith(ctx, topic, replicas, some, rehearsal); err == nil && without != nil {
			b.source.log.Warn("the cluster refuses some of the topic's settings, so they are left out", "topic", topic, "without", without)
		}
		if !kafkawire.IsAny(err, kafka.PolicyViolation, kafka.InvalidConfiguration, kafka.InvalidRequest) {
			break
		}
	}
	switch {
	case err == nil:
		b.source.log.Info("created topic", "topic", topic, "partitions", b.config.Shards, "replicas", replicas)
	case !errors.Is(err, kafka.TopicAlreadyExists):
		return fmt.Errorf("create topic %q: %w", topic, err)
	}
	return nil
}

func (b *Broker) createWith(ctx context.Context, topic string, replicas int, config topicConfig, rehearsal bool) error {
	t := kafka.TopicConfig{Topic: topic, NumPartitions: b.config.Shards, ReplicationFactor: replicas}
	for _, name := range slices.Sorted(maps.Keys(config)) {
		if config[name] != "" {
			t.ConfigEntries = append(t.ConfigEntries, kafka.ConfigEntry{ConfigName: name, ConfigValue: config[name]})
		}
	}
	res, err := b.cluster.Client().CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{t}, ValidateOnly: rehearsal})
	if err != nil {
		return err
	}
	return res.Errors[topic]
}

func (c cluster) configs(ctx context.Context, topics ...string) (map[string]topicConfig, error) {
	req := &describeconfigs.Request{}
	for _, topic := range topics {
		req.Resources = append(req.Resources, describeconfigs.RequestResource{
			ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: topic,
			ConfigNames: []string{"cleanup.policy", "retention.ms", "retention.bytes", maxMessage, minInSync, uncleanElection},
		})
	}
	return retry(ctx, kafkawire.Passing, func() (map[string]topicConfig, error) {
		res, err := kafkawire.Call[*describeconfigs.Response](ctx, c.Cluster, kafkawire.AnyBroker, req)
		if err != nil {
			return nil, err
		}
		found := map[string]topicConfig{}
		for _, r := range res.Resources {
			if err := kafkawire.Code(r.ErrorCode); err != nil {
				return nil, fmt.Errorf("read the settings of topic %q: %w", r.ResourceName, err)
			}
			found[r.ResourceName] = topicConfig{}
			for _, entry := range r.ConfigEntries {
				found[r.ResourceName][entry.ConfigName] = entry.ConfigValue
			}
		}
		return found, nil
	})
}

// requirement is a setting without which Kafka would remove or refuse waiting messages.
type requirement struct {
	name, good string
	holds      func(value string) bool
}

var requirements = []requirement{
	{"cleanup.policy", "delete", func(value string) bool { return strings.TrimSpace(value) == "delete" }},
	{"retention.ms", "-1", unbounded},
	{"retention.bytes", "-1", unbounded},
	{maxMessage, strconv.Itoa(chunkBytes), func(value string) bool {
		n, err := strconv.Atoi(value)
		return err == nil && n >= minMessageBytes
	}},
}

func unbounded(value string) bool {
	n, err := strconv.ParseInt(value, 10, 64)
	return err == nil && (n < 0 || n == math.MaxInt64)
}

// check refuses a topic that misses a requirement, and returns its max.message.bytes.
func (config topicConfig) check(topic string) (int, error) {
	var found, fixes []string
	for _, r := range requirements {
		if !r.holds(config[r.name]) {
			found, fixes = append(found, fmt.Sprintf("%s=%q", r.name, config[r.name])), append(fixes, r.name+"="+r.good)
		}
	}
	if len(found) > 0 {
		return 0, setupError("topic %q has %s, which would lose waiting messages: %s",
			topic, strings.Join(found, " and "), alter(topic, strings.Join(fixes, ",")))
	}
	return strconv.Atoi(config[maxMessage])
}

// checkWishes refuses to create topics that check would refuse.
func (config topicConfig) checkWishes() error {
	for _, r := range requirements {
		if value := config[r.name]; value != "" && !r.holds(value) {
			return setupError("WEIR_KAFKA_TOPIC_CONFIG has %s=%q, which would lose waiting messages: use %s", r.name, value, r.good)
		}
	}
	return nil
}

func alter(topic, config string) string {
	return "run kafka-configs --alter --topic " + topic + " --add-config " + config
}
