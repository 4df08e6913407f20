package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/finding"
)

const (
	fixAsStated = "change what is named; docs/kafka.md lists what Weir needs"
	// shortRetention is Kafka's default, and how long a pool can be stopped before its offsets expire.
	shortRetention = 7 * 24 * time.Hour
)

// inspection only reads.
type inspection struct {
	cluster
	finding.Report
}

// Inspect reports what Open would refuse, and what could lose messages. It changes nothing.
func Inspect(ctx context.Context, cfg Config, r finding.Report) {
	b, err := newBroker(cfg)
	if r.Failed("settings", err, fixAsStated) {
		return
	}
	defer b.Close()
	in := inspection{b.cluster, r}
	if !in.connect(ctx) {
		return
	}
	if !in.Failed("DeleteRecords", in.offers(ctx, kmsg.DeleteRecords), "use brokers that have it; without it Weir's topics are never trimmed") {
		in.OK("DeleteRecords", "supported")
	}
	replicas := b.replicas(in.inspectSources(ctx, b.source.topics))
	in.inspectOwn(ctx, b, "inbox", b.inbox.topic, replicas)
	in.inspectOwn(ctx, b, "delay log", b.delay.topic, replicas)
	in.inspectGroup(ctx, b.source.group)
}

func (in inspection) inspectGroup(ctx context.Context, g *group) {
	if !in.inspectGroupACLs(ctx, g) {
		return
	}
	switch fresh, err := g.isNew(ctx); {
	case in.Failed("group", cmp.Or(err, g.checkMembers(ctx)), fixAsStated):
	case fresh:
		in.OK("group", "%s has no offsets yet; a worker sets them", g.name)
	default:
		in.OK("group", "%s has offsets", g.name)
	}
}

// InspectSink reports on a sink's topic, which may hold {tenant}. It produces nothing.
func InspectSink(ctx context.Context, cfg kafkawire.Config, topic string, r finding.Report) {
	wire, err := kafkawire.New(cfg, nil)
	if r.Failed("connection", err, fixAsStated) {
		return
	}
	defer wire.Close()
	in := inspection{cluster{wire}, r}
	if !in.connect(ctx) {
		return
	}
	if strings.Contains(topic, "{tenant}") {
		in.Warn("topic", topic+" depends on the tenant, and was not checked", "create each tenant's topic; Weir creates none")
		return
	}
	switch info, exists, ok := in.lookUp(ctx, "topic", topic, kafka.ACLOperationTypeWrite); {
	case !ok:
	case !exists:
		in.Fail("topic", topic+" does not exist", "create it, or correct WEIR_SINK")
	default:
		in.OK("topic", "%s; partitions: %d", topic, len(info.Leaders))
		in.inspectUsersTopic(ctx, "topic", topic, info)
	}
}

func (in inspection) connect(ctx context.Context) bool {
	fix := "check that Kafka runs, and " + in.Variables + "BROKERS with its TLS and SASL settings"
	if in.Failed("connection", in.ExplainHangUp(in.offers(ctx, kmsg.Metadata)), fix) {
		return false
	}
	switch {
	case (in.SASL == "plain" || in.SASL == "oauthbearer") && in.TLS == nil:
		in.Warn("connection", "SASL "+in.SASL+" without TLS sends the password or token in the clear", "set "+in.Variables+"TLS")
	case in.SASL != "":
		in.OK("connection", "authenticated as %s by %s", cmp.Or(in.User, "the token's subject"), in.SASL)
	default:
		in.OK("connection", "%s, without SASL", strings.Join(in.Brokers, ", "))
	}
	return true
}

// offers connects, and fails if the broker lacks that request.
func (in inspection) offers(ctx context.Context, key kmsg.Key) error {
	return persist(ctx, kafkawire.Passing, func() error { return in.Offers(ctx, key) })
}

// lookUp checks the ACLs on a topic, and returns ok if they let it be described.
func (in inspection) lookUp(ctx context.Context, role, topic string, needed ...operation) (info kafkawire.Topic, exists, ok bool) {
	enough := in.inspectACLs(ctx, role, topic, needed...)
	found, err := in.describe(ctx, 0, topic)
	if !enough && errors.Is(err, kafka.TopicAuthorizationFailed) {
		return info, false, false
	}
	info, exists = found[topic]
	return info, exists, !in.Failed(role, err, fixAsStated)
}

func (in inspection) inspectSources(ctx context.Context, topics []string) layout {
	var missing []string
	found := layout{}
	for _, topic := range topics {
		info, exists, ok := in.lookUp(ctx, "source", topic, kafka.ACLOperationTypeRead)
		if !ok {
			continue
		}
		if !exists {
			missing = append(missing, topic)
			continue
		}
		if found[topic] = info; len(found) == 1 {
			in.inspectVersion(info)
		}
		in.OK("source", "%s; partitions: %d", topic, len(info.Leaders))
		if configs := in.inspectUsersTopic(ctx, "source", topic, info); configs != nil {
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
	return found
}

func (in inspection) inspectVersion(sample kafkawire.Topic) {
	if sample.ID == kafkawire.NoTopicID {
		in.Warn("version", "the brokers have no topic ids, so Weir cannot see that a topic was recreated", "upgrade to Kafka 2.8 or later")
	} else {
		in.OK("version", "the protocol of Kafka 2.8 or later")
	}
}

// inspectUsersTopic returns the topic's settings, or nil: a worker needs no right to read them.
func (in inspection) inspectUsersTopic(ctx context.Context, role, topic string, info kafkawire.Topic) topicConfig {
	configs, err := in.configs(ctx, topic)
	if err != nil {
		code, _ := errors.AsType[kafka.Error](err)
		in.Warn(role+" settings", "those of "+topic+" were not checked: "+cmp.Or(code.Title(), err.Error()), "grant DescribeConfigs on it; workers do not need it")
		return nil
	}
	in.inspectDurability(role, topic, info, configs[topic])
	return configs[topic]
}

func (in inspection) inspectOwn(ctx context.Context, b *Broker, role, topic string, replicas int) {
	info, exists, ok := in.lookUp(ctx, role, topic, ownTopicNeeds...)
	if !ok {
		return
	}
	if !exists {
		switch err := persist(ctx, kafkawire.Passing, func() error { return b.create(ctx, topic, replicas, true) }); {
		case kafkawire.IsAny(err, kafka.TopicAuthorizationFailed, kafka.ClusterAuthorizationFailed):
			in.failACL(role, "Create", "topic "+topic)
		case !in.Failed(role, err, fixAsStated):
			in.OK(role, "%s is not there yet; a worker creates it", topic)
		}
		return
	}
	tooFew := in.Failed(role, b.checkPartitions(topic, info), fixAsStated)
	configs, err := in.configs(ctx, topic)
	if in.Failed(role, err, fixAsStated) {
		return
	}
	if _, err := configs[topic].check(topic); !in.Failed(role, err, fixAsStated) && !tooFew {
		in.OK(role, "%s; partitions: %d", topic, len(info.Leaders))
	}
	in.inspectDurability(role, topic, info, configs[topic])
}

func (in inspection) inspectDurability(role, topic string, info kafkawire.Topic, configs topicConfig) {
	check := role + " replicas"
	inSync, _ := strconv.Atoi(configs[minInSync]) // one that is not shown counts as too low
	state := fmt.Sprintf("%s has replication factor %d and %s=%s", topic, info.Replicas, minInSync, configs[minInSync])
	switch {
	case info.Replicas < 3:
		in.Warn(check, state+", so losing one broker stops the pool or loses messages",
			"raise it to 3 with kafka-reassign-partitions, and "+alter(topic, minInSync+"=2"))
	case inSync < 2:
		in.Warn(check, state+", so one broker alone can acknowledge a message", alter(topic, minInSync+"=2"))
	case inSync >= info.Replicas:
		in.Warn(check, state+", so writes stop while any replica is down", alter(topic, fmt.Sprint(minInSync, "=", info.Replicas-1)))
	default:
		in.OK(check, "%s", state)
	}
	if strings.EqualFold(configs[uncleanElection], "true") {
		in.Warn(role+" election", topic+" allows unclean leader election, which loses acknowledged messages", alter(topic, uncleanElection+"=false"))
	} else {
		in.OK(role+" election", "%s has no unclean leader election", topic)
	}
}

func (in inspection) inspectRetention(topic string, configs topicConfig) {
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
