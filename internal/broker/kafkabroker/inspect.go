package kafkabroker

import (
	"context"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/finding"
)

const (
	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"

	fixConnection = "check that Kafka runs, and WEIR_KAFKA_BROKERS with its TLS and SASL settings"
	fixAsStated   = "change what is named; docs/kafka.md lists what Weir needs"
	// shortRetention is Kafka's default, and how long a pool can be stopped before its offsets expire.
	shortRetention = 7 * 24 * time.Hour
)

// inspection only reads.
type inspection struct {
	*cluster
	finding.Report
}

// Inspect reports what Open would refuse, and what could lose messages. It changes nothing.
func Inspect(ctx context.Context, cfg Config, r finding.Report) {
	b, err := newBroker(cfg)
	if r.Failed("names", err, fixAsStated) {
		return
	}
	defer b.Close()
	in := inspection{b.cluster, r}
	if !in.connect(ctx, cfg) {
		return
	}
	if !in.Failed("DeleteRecords", in.offers(ctx, protocol.DeleteRecords), "use brokers that have it; without it Weir's topics are never trimmed") {
		in.OK("DeleteRecords", "supported")
	}
	in.inspectSources(ctx, b.source.topics)
	in.inspectOwn(ctx, b, "inbox", b.inbox.topic)
	in.inspectOwn(ctx, b, "delay log", b.delay.topic)
	switch fresh, err := b.source.group.isNew(ctx); {
	case in.Failed("group", diagnose(err), fixAsStated):
	case fresh:
		in.OK("group", "%s has no offsets yet; a worker sets them", b.source.group.name)
	default:
		in.OK("group", "%s has offsets", b.source.group.name)
	}
}

// InspectSink reports on cfg.SinkTopic, and produces nothing.
func InspectSink(ctx context.Context, cfg Config, r finding.Report) {
	c, err := newCluster(cfg.Kafka, []string{})
	if r.Failed("connection", err, fixConnection) {
		return
	}
	defer c.close()
	in, topic := inspection{c, r}, cfg.SinkTopic
	if !in.connect(ctx, cfg) {
		return
	}
	if strings.Contains(topic, "{tenant}") {
		in.Warn("topic", topic+" depends on the tenant, and was not checked", "create each tenant's topic; Weir creates none")
		return
	}
	switch info, exists, err := in.lookUp(ctx, topic); {
	case in.Failed("topic", err, fixAsStated):
	case !exists:
		in.Fail("topic", topic+" does not exist", "create it, or correct WEIR_SINK")
	default:
		in.OK("topic", "%s; partitions: %d", topic, len(info.leaders))
		in.inspectUsersTopic(ctx, "topic", topic, info, kafka.ACLOperationTypeWrite)
	}
}

func (in inspection) connect(ctx context.Context, cfg Config) bool {
	if in.Failed("connection", explainHangUp(in.offers(ctx, protocol.Metadata)), fixConnection) {
		return false
	}
	switch k := cfg.Kafka; {
	case k.SASL == "plain" && k.TLS == nil:
		in.Warn("connection", "SASL plain without TLS sends the password in the clear", "set WEIR_KAFKA_TLS")
	case k.SASL != "":
		in.OK("connection", "authenticated as %s by %s", k.User, k.SASL)
	default:
		in.OK("connection", "%s, without SASL", strings.Join(k.Brokers, ", "))
	}
	return true
}

// offers connects, and fails if the broker lacks that request, without sending it.
func (c *cluster) offers(ctx context.Context, key protocol.ApiKey) error {
	_, err := retry(ctx, passing, func() (bool, error) {
		return converse(ctx, c, key, anyBroker, 0, func(io.ReadWriter, int16) (bool, error) { return true, nil })
	})
	return err
}

func (c *cluster) lookUp(ctx context.Context, topic string) (info topicInfo, exists bool, err error) {
	found, err := c.describe(ctx, topic)
	info, exists = found[topic]
	return info, exists, err
}

func (in inspection) inspectSources(ctx context.Context, topics []string) {
	var missing []string
	versionShown := false
	for _, topic := range topics {
		info, exists, err := in.lookUp(ctx, topic)
		if in.Failed("source", err, fixAsStated) {
			continue
		}
		if !exists {
			missing = append(missing, topic)
			continue
		}
		if !versionShown {
			in.inspectVersion(info)
			versionShown = true
		}
		in.OK("source", "%s; partitions: %d", topic, len(info.leaders))
		if configs := in.inspectUsersTopic(ctx, "source", topic, info, kafka.ACLOperationTypeRead); configs != nil {
			in.inspectRetention(topic, configs)
		}
	}
	report := in.Warn
	if len(missing) == len(topics) {
		report = in.Fail
	}
	for _, topic := range missing {
		report("source", topic+" does not exist", "create it, or correct WEIR_KAFKA_TOPICS")
	}
}

func (in inspection) inspectVersion(sample topicInfo) {
	if sample.id == noTopicID {
		in.Warn("version", "the brokers have no topic ids, so Weir cannot see that a topic was recreated", "upgrade to Kafka 2.8 or later")
	} else {
		in.OK("version", "the protocol of Kafka 2.8 or later")
	}
}

// inspectUsersTopic returns the topic's settings, or nil: a worker needs no right to read them.
func (in inspection) inspectUsersTopic(ctx context.Context, role, topic string, info topicInfo, need kafka.ACLOperationType) map[string]string {
	in.inspectACLs(ctx, role, topic, need)
	configs, err := retry(ctx, passing, func() (map[string]string, error) { return in.configs(ctx, topic) })
	if err != nil {
		in.Warn(role+" settings", fmt.Sprintf("those of %s were not checked: %v", topic, err), "grant DescribeConfigs on it; workers do not need it")
		return nil
	}
	in.inspectDurability(role, topic, info, configs)
	return configs
}

func (in inspection) inspectOwn(ctx context.Context, b *Broker, role, topic string) {
	info, exists, err := in.lookUp(ctx, topic)
	if in.Failed(role, err, fixAsStated) {
		return
	}
	if !exists {
		in.OK(role, "%s is not there yet; a worker creates it, if it has the ACL Create", topic)
		return
	}
	tooFew := in.Failed(role, b.checkPartitions(topic, info), fixAsStated)
	if configs, err := retry(ctx, passing, func() (map[string]string, error) { return in.configs(ctx, topic) }); !in.Failed(role, err, fixAsStated) {
		if _, err := checkConfigs(topic, configs); !in.Failed(role, err, fixAsStated) && !tooFew {
			in.OK(role, "%s; partitions: %d", topic, len(info.leaders))
		}
		in.inspectDurability(role, topic, info, configs)
	}
	in.inspectACLs(ctx, role, topic, kafka.ACLOperationTypeRead, kafka.ACLOperationTypeWrite, kafka.ACLOperationTypeDelete)
}

func (in inspection) inspectDurability(role, topic string, info topicInfo, configs map[string]string) {
	check := role + " replicas"
	inSync, _ := strconv.Atoi(configs[minInSync]) // one that is not shown counts as too low
	state := fmt.Sprintf("%s has replication factor %d and %s=%s", topic, info.replicas, minInSync, configs[minInSync])
	switch {
	case info.replicas < 3:
		in.Warn(check, state+", so losing one broker stops the pool or loses messages",
			"raise it to 3 with kafka-reassign-partitions, and "+alter(topic, minInSync+"=2"))
	case inSync < 2:
		in.Warn(check, state+", so one broker alone can acknowledge a message", alter(topic, minInSync+"=2"))
	case inSync >= info.replicas:
		in.Warn(check, state+", so writes stop while any replica is down", alter(topic, fmt.Sprint(minInSync, "=", info.replicas-1)))
	default:
		in.OK(check, "%s", state)
	}
	if strings.EqualFold(configs[uncleanElection], "true") {
		in.Warn(role+" election", topic+" allows unclean leader election, which loses acknowledged messages", alter(topic, uncleanElection+"=false"))
	} else {
		in.OK(role+" election", "%s has no unclean leader election", topic)
	}
}

func alter(topic, config string) string {
	return "run kafka-configs --alter --topic " + topic + " --add-config " + config
}

func (in inspection) inspectRetention(topic string, configs map[string]string) {
	const check = "source retention"
	var risks, fixes []string
	if strings.Contains(configs["cleanup.policy"], "compact") {
		risks, fixes = append(risks, "compaction"), append(fixes, "cleanup.policy=delete")
	}
	if n, err := strconv.ParseInt(configs["retention.bytes"], 10, 64); err == nil && n >= 0 && n < math.MaxInt64 {
		risks, fixes = append(risks, "retention.bytes of "+humanize.IBytes(uint64(n))), append(fixes, "retention.bytes=-1")
	}
	if ms, err := strconv.ParseInt(configs["retention.ms"], 10, 64); err == nil && ms >= 0 && ms < shortRetention.Milliseconds() {
		risks = append(risks, "retention.ms of "+units.FormatDuration(time.Duration(ms)*time.Millisecond))
		fixes = append(fixes, fmt.Sprint("retention.ms=", shortRetention.Milliseconds()))
	}
	if len(risks) == 0 {
		in.OK(check, "%s keeps unread messages for at least %s", topic, units.FormatDuration(shortRetention))
		return
	}
	in.Warn(check, fmt.Sprintf("on %s, %s can remove messages that Weir has not read", topic, strings.Join(risks, " and ")),
		"if the pool can fall that far behind, "+alter(topic, strings.Join(fixes, ",")))
}

// inspectACLs asks which operations are allowed, which brokers tell from Kafka 2.3.
func (in inspection) inspectACLs(ctx context.Context, role, topic string, needed ...kafka.ACLOperationType) {
	check := role + " ACLs"
	res, err := call[*metadata.Response](ctx, in.cluster, anyBroker, 0,
		&metadata.Request{TopicNames: []string{topic}, IncludeTopicAuthorizedOperations: true})
	if err != nil || len(res.Topics) != 1 || res.Topics[0].TopicAuthorizedOperations <= 0 {
		in.Warn(check, "the broker does not show those on "+topic, "compare them with docs/kafka.md")
		return
	}
	var lacking []string
	for _, operation := range needed {
		if res.Topics[0].TopicAuthorizedOperations&(1<<operation) == 0 {
			lacking = append(lacking, operation.String())
		}
	}
	if len(lacking) > 0 {
		in.Fail(check, "the user lacks some on "+topic, "grant WEIR_KAFKA_USER "+strings.Join(lacking, " and ")+" on that topic")
		return
	}
	in.OK(check, "enough on %s", topic)
}
