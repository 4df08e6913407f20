package kafkabroker

import (
	"crypto/tls"
	"crypto/x509"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func wantSetupError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if !isSetup(err) {
		t.Fatalf("got %v, want a SetupError", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q does not name %q", err, part)
		}
	}
}

func (r *rig) wantRefused(parts ...string) error {
	r.t.Helper()
	_, err := Open(r.t.Context(), r.cfg)
	wantSetupError(r.t, err, parts...)
	return err
}

func TestOpenRefusesMistakes(t *testing.T) {
	t.Parallel()
	delayWith := func(partitions int, configs ...string) func(*rig) {
		return func(r *rig) {
			r.CreateTopic(r.cfg.Kafka.DelayTopic, partitions, append([]string{"retention.ms=-1"}, configs...)...)
		}
	}
	for name, test := range map[string]struct {
		mistake func(*rig)
		want    string
	}{
		"missing topic":     {func(r *rig) { r.cfg.Kafka.Topics = []string{kafkatest.Name("typo")} }, "no topic of WEIR_KAFKA_TOPICS"},
		"bad name":          {func(r *rig) { r.cfg.Kafka.Topics = []string{"a b"} }, "WEIR_KAFKA_TOPICS"},
		"sink is source":    {func(r *rig) { r.cfg.SinkTopic = r.topic }, "WEIR_SINK"},
		"sink may be":       {func(r *rig) { r.cfg.SinkTopic = "test-{tenant}" }, "WEIR_SINK"},
		"sink is delay":     {func(r *rig) { r.cfg.SinkTopic = r.cfg.Kafka.DelayTopic }, "WEIR_DELAY_TOPIC"},
		"delay is source":   {func(r *rig) { r.cfg.Kafka.DelayTopic = r.topic }, "WEIR_DELAY_TOPIC"},
		"inbox is source":   {func(r *rig) { r.cfg.Kafka.Topics = []string{"weir-" + r.cfg.Pool + "-inbox"} }, "inbox"},
		"few partitions":    {delayWith(3), "WEIR_SHARDS is 4"},
		"retention by time": {delayWith(4, "retention.ms=60000"), "--add-config retention.ms=-1"},
		"retention by size": {delayWith(4, "retention.bytes=1000000"), "--add-config retention.bytes=-1"},
		"compaction":        {delayWith(4, "cleanup.policy=compact,delete"), "--add-config cleanup.policy=delete"},
		"tiny messages":     {delayWith(4, "max.message.bytes=1000"), "--add-config max.message.bytes="},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, kafkatest.Start(t), 1)
			test.mistake(r)
			_ = r.wantRefused(test.want)
		})
	}
}

func TestOpenCreatesOrAcceptsTopics(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	r.cfg.SinkTopic = "out.{tenant}"
	r.CreateTopic(r.cfg.Kafka.DelayTopic, 9, "retention.ms=-1", "max.message.bytes=100000")
	b := r.open()
	topics, err := r.Admin().ListTopics(t.Context(), r.topic, b.inbox.topic)
	r.must(err)
	got, replicas := topics[b.inbox.topic].Partitions, topics[r.topic].Partitions.NumReplicas()
	if len(got) != r.cfg.Shards || got.NumReplicas() != replicas {
		t.Errorf("the inbox has %d partitions of %d replicas, want %d of %d", len(got), got.NumReplicas(), r.cfg.Shards, replicas)
	}

	largest := broker.Record{
		Tenant: strings.Repeat("t", 256), Envelope: make([]byte, broker.MaxEnvelope), Body: make([]byte, b.MaxRecord()-broker.MaxEnvelope),
	}
	_, offsets, err := b.Delay().Append(t.Context(), 3, []broker.Record{largest, largest, largest})
	if err != nil || len(offsets) != 3 || b.MaxRecord() < 85_000 {
		t.Fatalf("records of %d bytes: offsets %v, %v", b.MaxRecord(), offsets, err)
	}

	week := "604800000"
	_, err = r.Admin().AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: &week}}, b.inbox.topic)
	r.must(err)
	brokertest.Eventually(t, "Check sees the new retention", func() bool { return b.Check(t.Context()) != nil })
	wantSetupError(t, b.Check(t.Context()), b.inbox.topic, "retention.ms")
}

func TestReadRefusesAnotherProgramsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	r.NewClient(kgo.ConsumerGroup(r.cfg.Kafka.Group), kgo.ConsumeTopics(r.topic))
	_, err := r.Fake().WaitGroupStable(t.Context(), r.cfg.Kafka.Group, 1)
	r.must(err)
	wantSetupError(t, brokertest.Read(t, r.open()).Wait(), "WEIR_KAFKA_GROUP")
}

// securedRig makes its topic without a client, since the cluster's own has no credentials.
func securedRig(t *testing.T, s settings.Kafka, opts ...kfake.Opt) *rig {
	c := kafkatest.StartFake(t, append(opts, kfake.SeedTopics(1, "orders"))...)
	s.Brokers, s.Topics = c.Brokers(), []string{"orders"}
	return &rig{Cluster: c, t: t, topic: "orders", cfg: Config{Kafka: s, Pool: "default", Shards: 1}}
}

// useEverything makes every kind of request, after producing to the source with those settings.
func (r *rig) useEverything(producer settings.Kafka) {
	r.t.Helper()
	ctx := r.t.Context()
	b := r.open()
	client, err := NewClient(producer)
	r.must(err)
	defer client.Transport.(*kafka.Transport).CloseIdleConnections()
	_, err = retry(ctx, misrouted, func() (*kafka.ProduceResponse, error) {
		return client.Produce(ctx, &kafka.ProduceRequest{
			Topic: r.topic, RequiredAcks: kafka.RequireAll, Records: kafka.NewRecordReader(kafka.Record{Value: kafka.NewBytes([]byte("a"))}),
		})
	})
	r.must(err)
	feed := brokertest.Read(r.t, b)
	wantBodies(r.t, feed, "a")
	brokertest.WaitForLag(r.t, b, 0)
	feed.Stop()
	at := r.deferOne(b, "b")
	r.wantDeferred(b, at, "b")
	r.must(b.Delay().Trim(ctx, 0, "", broker.Position{Log: at.Log, Offset: at.Offset + 1}))
	r.wantDeferred(b, at, "")
	r.must(b.Delete(ctx))
}

func testTLS() (server, client *tls.Config) {
	s := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	defer s.Close()
	roots := x509.NewCertPool()
	roots.AddCert(s.Certificate())
	return &tls.Config{Certificates: s.TLS.Certificates}, &tls.Config{RootCAs: roots}
}

func TestTLSAndSASL(t *testing.T) {
	t.Parallel()
	server, client := testTLS()
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			r := securedRig(t, settings.Kafka{TLS: client, SASL: mechanism, User: "weir", Password: "right"},
				kfake.TLS(server), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "weir", "right"))
			r.useEverything(r.cfg.Kafka)

			r.cfg.Kafka.Password = "hunter2"
			if err := r.wantRefused("WEIR_KAFKA_PASSWORD"); strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q gives the password away", err)
			}
			r.cfg.Kafka.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
			_ = r.wantRefused("WEIR_KAFKA_TLS_CA")
		})
	}
}

func TestNewClientKeepsBadPasswordSecret(t *testing.T) {
	_, err := NewClient(settings.Kafka{Brokers: []string{"127.0.0.1:0"}, SASL: "scram-sha-256", User: "weir", Password: "hunter2\a"})
	if wantSetupError(t, err, "WEIR_KAFKA_PASSWORD"); strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%q gives the password away", err)
	}
}

// The grants are those in docs/kafka.md.
func TestDocumentedACLsSuffice(t *testing.T) {
	t.Parallel()
	var acls []kfake.ACL
	grant := func(resource kmsg.ACLResourceType, name string, operations ...kmsg.ACLOperation) {
		for _, op := range operations {
			acls = append(acls, kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: op, Allow: true})
		}
	}
	grant(kmsg.ACLResourceTypeTopic, "orders", kmsg.ACLOperationRead)
	sourceOnly := kfake.User("PLAIN", "reader", "secret", acls...)
	grant(kmsg.ACLResourceTypeGroup, "weir-default", kmsg.ACLOperationRead, kmsg.ACLOperationDelete)
	for _, topic := range []string{"weir-default-inbox", "weir-default-delay"} {
		grant(kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationRead, kmsg.ACLOperationWrite,
			kmsg.ACLOperationDelete, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationCreate)
	}
	r := securedRig(t, settings.Kafka{SASL: "plain", User: "weir", Password: "secret"}, kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.Superuser("PLAIN", "admin", "secret"), kfake.User("PLAIN", "weir", "secret", acls...), sourceOnly)
	admin := r.cfg.Kafka
	admin.User = "admin"
	r.useEverything(admin)

	r.cfg.Kafka.User = "reader"
	_ = r.wantRefused("ACLs", "weir-default-inbox")
}

func TestOlderProtocolVersions(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"2.2": kversion.V2_2_0(), "2.8": kversion.V2_8_0()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := securedRig(t, settings.Kafka{}, kfake.MaxVersions(versions))
			r.useEverything(r.cfg.Kafka)
			if at := r.deferOne(r.open(), "a"); (at.Log == noTopicID) != (name == "2.2") {
				t.Errorf("the log's identity is %d", at.Log)
			}
		})
	}
}
