package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/natstest"
)

var events = jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}}

func useNATS(t *testing.T, s *natstest.Server, source jetstream.StreamConfig, login ...nats.Option) jetstream.JetStream {
	js := s.JetStream(t, login...)
	must(js.CreateStream(t.Context(), source))
	setenv(t, "NATS_URL", s.URL(), "NATS_STREAM", source.Name, "SINK", "stdout")
	return js
}

func startNATS(t *testing.T) jetstream.JetStream { return useNATS(t, natstest.Start(t), events) }

// provision creates at the broker what a worker would.
func provision(t *testing.T) {
	s, _ := settings.Load(settings.Worker) // there is no database
	must(wiring.OpenBroker(t.Context(), s, nil)).Close()
}

func TestNATSBeforeAndAfterAWorker(t *testing.T) {
	js, ctx := startNATS(t), t.Context()
	examine(t).wantNoFailure("nats").
		want(ok, "nats/source retention", "").
		want(warning, "nats/source replicas", "3 replicas").
		want(warning, "nats/fsync", "sync_interval").
		want(ok, "nats/inbox", "not there yet").
		want(ok, "nats/consumer", "not there yet").
		want(ok, "nats/permissions", "")
	if account := must(js.AccountInfo(ctx)); account.Streams != 1 || account.Consumers != 0 {
		t.Errorf("the doctor left %d streams and %d consumers", account.Streams, account.Consumers)
	}

	provision(t)
	examine(t).wantNoFailure("nats").want(ok, "nats/delay log", "0 B").want(ok, "nats/consumer", "unread")

	source, delay := events, must(js.Stream(ctx, "weir-default-delay")).CachedInfo().Config
	consumer := must(js.Consumer(ctx, "EVENTS", "weir-default")).CachedInfo().Config
	source.MaxAge, source.MaxMsgs, delay.MaxAge, consumer.MaxDeliver = time.Hour, 1000, time.Hour, 3
	must(js.UpdateStream(ctx, source))
	must(js.UpdateStream(ctx, delay))
	must(js.UpdateConsumer(ctx, "EVENTS", consumer))
	examine(t).
		want(warning, "nats/source retention", "max_age 1h, max_msgs 1000").
		want(failure, "nats/delay log", "max_age").
		want(warning, "nats/consumer", "max_deliver")
	if got := must(js.Consumer(ctx, "EVENTS", "weir-default")).CachedInfo().Config.MaxDeliver; got != 3 {
		t.Errorf("the doctor changed max_deliver to %d", got)
	}

	setenv(t, "NATS_STREAM", "MISSING")
	examine(t).want(failure, "nats/source", "WEIR_NATS_STREAM").want(ok, "nats/inbox", "")
}

func TestNATSSink(t *testing.T) {
	js := startNATS(t)
	setenv(t, "SINK", "nats:out.{tenant}")
	examine(t).want(failure, "sink/stream", "none takes out.*")
	out := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>", "weir.>"}}))
	examine(t).wantNoFailure("sink").want(ok, "sink/stream", "OUT").want(failure, "nats/inbox", "OUT already takes")
	if n := must(out.Info(t.Context())).State.Msgs; n != 0 {
		t.Errorf("the sink got %d messages", n)
	}
	setenv(t, "SINK", "nats:events.again")
	examine(t).want(failure, "nats/source", "loop")
}

func TestNATSPermissions(t *testing.T) {
	deny := func(name string, subjects ...string) *server.User {
		return &server.User{Username: name, Password: secret, Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: subjects}}}
	}
	deaf := deny("deaf")
	deaf.Permissions.Subscribe = &server.SubjectPermission{Deny: []string{">"}}
	s := natstest.Start(t, func(o *server.Options) {
		o.Users = []*server.User{deny("admin"), deny("reader", "weir.>"), deny("blind", "$SYS.>", "$JS.API.INFO", "$JS.API.STREAM.INFO.EVENTS"), deaf}
	})
	memory := events
	memory.Storage = jetstream.MemoryStorage
	useNATS(t, s, memory, nats.UserInfo("admin", secret))
	as := func(user string) results {
		setenv(t, "NATS_USER", user, "NATS_PASSWORD", secret)
		return examine(t)
	}
	as("admin").wantNoFailure("nats").want(warning, "nats/source storage", "memory")
	as("reader").want(failure, "nats/permissions", "weir.default.inbox.0, weir.default.delay.0")
	as("blind").
		want(failure, "nats/source", "STREAM.INFO.EVENTS").
		want(warning, "nats/account limits", "cannot see").
		want(warning, "nats/permissions", "not checked").
		want(ok, "nats/delay log", "")
	as("deaf").want(failure, "nats/permissions", "_INBOX")
	as("nobody").want(failure, "nats/connection", "credentials")
}

func TestDocumentedNATSPermissionsPass(t *testing.T) {
	page := string(must(os.ReadFile("../../../docs/nats.md")))
	block, _, _ := strings.Cut(page[strings.Index(page, "permissions {"):], "```")
	block = strings.NewReplacer("STREAM_NAME", "EVENTS", "POOL", "default", "publish: [", `publish: [ "$SYS.REQ.USER.INFO"`).Replace(block)
	s := configuredNATS(t, `authorization { users: [{user: admin, password: p}, {user: weir, password: p, `+block+`}] }`)
	useNATS(t, s, events, nats.UserInfo("admin", "p"))
	setenv(t, "NATS_USER", "weir", "NATS_PASSWORD", "p", "NATS_SUBJECTS", "events.*.sent")
	examine(t).wantNoFailure("nats").want(ok, "nats/permissions", "")
}

func configuredNATS(t *testing.T, config string) *natstest.Server {
	path := filepath.Join(t.TempDir(), "nats.conf")
	check(os.WriteFile(path, []byte(config), 0o600))
	return natstest.Start(t, func(o *server.Options) { check(o.ProcessConfigFile(path)) })
}

func TestNATSAccountLimits(t *testing.T) {
	s := configuredNATS(t, `accounts {
		small { jetstream { max_file: 8MB }, users: [{user: small, password: p}] }
		full { jetstream { max_streams: 2 }, users: [{user: full, password: p}] }
		none { users: [{user: none, password: p}] }
	}`)
	as := func(user string) results {
		setenv(t, "NATS_USER", user, "NATS_PASSWORD", "p")
		return examine(t)
	}
	useNATS(t, s, events, nats.UserInfo("small", "p"))
	useNATS(t, s, events, nats.UserInfo("full", "p"))
	as("small").want(warning, "nats/account limits", "room for 8.0 MiB")
	setenv(t, "DELAY_MAX_BYTES", "4MiB")
	as("small").want(ok, "nats/account limits", "")
	as("full").want(failure, "nats/account limits", "max_streams")
	as("none").want(failure, "nats/JetStream", "enable JetStream")
}

func useKafka(t *testing.T, c *kafkatest.Cluster, topics string) {
	setenv(t, "SOURCE", "kafka", "KAFKA_BROKERS", strings.Join(c.Brokers(), ","), "KAFKA_TOPICS", topics, "SHARDS", "2", "SINK", "stdout")
}

func TestKafkaBeforeAndAfterAWorker(t *testing.T) {
	c, ctx := kafkatest.StartFake(t), t.Context()
	two := "2"
	must(c.Admin().CreateTopic(ctx, 1, 3, map[string]*string{"min.insync.replicas": &two}, "safe"))
	compact, yes, hour := "compact", "true", "3600000"
	must(c.Admin().CreateTopic(ctx, 1, 1, map[string]*string{"cleanup.policy": &compact, "unclean.leader.election.enable": &yes, "retention.ms": &hour}, "risky"))
	useKafka(t, c, "safe,risky,later")
	setenv(t, "SINK", "kafka:out")
	examine(t).wantNoFailure("kafka").
		want(ok, "kafka/DeleteRecords", "").
		want(ok, "kafka/source replicas", "safe has replication factor 3 and min.insync.replicas=2").
		want(ok, "kafka/source retention", "safe").
		want(warning, "kafka/source replicas", "risky has replication factor 1").
		want(warning, "kafka/source election", "risky").
		want(warning, "kafka/source retention", "compaction and retention.ms of 1h").
		want(warning, "kafka/source", "later does not exist").
		want(ok, "kafka/inbox", "not there yet").
		want(failure, "sink/topic", "out does not exist")
	if topics, groups := must(c.Admin().ListTopics(ctx)), must(c.Admin().ListGroups(ctx)); len(topics) != 2 || len(groups) != 0 {
		t.Errorf("the doctor left the topics %v and the groups %v", topics.Names(), groups.Groups())
	}

	provision(t)
	c.CreateTopic("out", 1)
	examine(t).wantNoFailure("kafka").wantNoFailure("sink").want(ok, "kafka/delay log replicas", "").want(ok, "kafka/group", "has offsets")

	c.CreateTopic("expiring", 1, "retention.ms=1000")
	setenv(t, "DELAY_TOPIC", "expiring", "KAFKA_TOPICS", "later")
	examine(t).
		want(failure, "kafka/delay log", "retention.ms=-1").
		want(failure, "kafka/delay log", "WEIR_SHARDS is 2").
		want(failure, "kafka/source", "later does not exist")
}

func TestKafkaWithoutDeleteRecords(t *testing.T) {
	versions := kversion.V2_2_0()
	versions.SetMaxKeyVersion(kmsg.DeleteRecords.Int16(), -1)
	useKafka(t, kafkatest.StartFake(t, kfake.MaxVersions(versions), kfake.SeedTopics(1, "in")), "in")
	examine(t).want(failure, "kafka/DeleteRecords", "lack").want(warning, "kafka/version", "2.8").want(warning, "kafka/source ACLs", "does not show")
}

func TestKafkaLoginAndACLs(t *testing.T) {
	describe := kfake.ACL{
		Resource: kmsg.ACLResourceTypeTopic, Name: "in", Pattern: kmsg.ACLResourcePatternTypeLiteral,
		Operation: kmsg.ACLOperationDescribe, Allow: true,
	}
	useKafka(t, kafkatest.StartFake(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.SeedTopics(1, "in"),
		kfake.User("SCRAM-SHA-256", "weir", secret, describe)), "in")
	setenv(t, "KAFKA_SASL", "scram-sha-256", "KAFKA_USER", "weir", "KAFKA_PASSWORD", secret)
	examine(t).
		want(ok, "kafka/connection", "authenticated as weir").
		want(failure, "kafka/source ACLs", "Read").
		want(warning, "kafka/source settings", "DescribeConfigs").
		want(failure, "kafka/inbox ACLs", "Read, Write, Delete, DescribeConfigs on topic weir-default-inbox").
		want(failure, "kafka/group ACLs", "Read on group weir-default")
	setenv(t, "KAFKA_PASSWORD", secret+"x")
	examine(t).want(failure, "kafka/connection", "SASL")
}
