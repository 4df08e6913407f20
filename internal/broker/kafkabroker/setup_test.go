package kafkabroker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func wantSetupError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if !kafkawire.IsSetup(err) {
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

func TestOpenWaitsForWhatASlowClusterIsCreating(t *testing.T) {
	t.Parallel()
	for name, slow := range map[string]func(Config) kfake.Fault{
		"its topic": func(cfg Config) kfake.Fault {
			return kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: cfg.DelayTopic, Err: kerr.UnknownTopicOrPartition}
		},
		"the groups' topic": func(Config) kfake.Fault {
			return kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorNotAvailable}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, kafkatest.StartFake(t), 1)
			fault := slow(r.cfg)
			fault.Count = 45 // more tries than one call makes
			injected := r.Fake().Fault(fault)
			r.open()
			if injected.Hits() != fault.Count {
				t.Errorf("%d of %d answers were slow", injected.Hits(), fault.Count)
			}
		})
	}
}

func TestOpenRefusesMistakes(t *testing.T) {
	t.Parallel()
	delayWith := func(partitions int, configs ...string) func(*rig) {
		return func(r *rig) {
			r.CreateTopic(r.cfg.DelayTopic, partitions, append([]string{"retention.ms=-1"}, configs...)...)
		}
	}
	for name, test := range map[string]struct {
		mistake func(*rig)
		want    string
	}{
		"missing topic":     {func(r *rig) { r.cfg.Topics = []string{kafkatest.Name("typo")} }, "no topic of WEIR_KAFKA_TOPICS"},
		"a wish that loses": {func(r *rig) { r.cfg.TopicConfig = map[string]string{"retention.ms": "60000"} }, "WEIR_KAFKA_TOPIC_CONFIG"},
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
	r.CreateTopic(r.cfg.DelayTopic, 9, "retention.ms=-1", "max.message.bytes=100000")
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
	r.NewClient(kgo.ConsumerGroup(r.cfg.Group), kgo.ConsumeTopics(r.topic))
	_, err := r.Fake().WaitGroupStable(t.Context(), r.cfg.Group, 1)
	r.must(err)
	wantSetupError(t, brokertest.Read(t, r.open()).Wait(), "WEIR_KAFKA_GROUP")
}

// securedRig makes its topic without a client, since the cluster's own has no credentials.
func securedRig(t *testing.T, login kafkawire.Config, opts ...kfake.Opt) *rig {
	c := kafkatest.StartFake(t, append(opts, kfake.SeedTopics(1, "orders"))...)
	r := &rig{Cluster: c, t: t, topic: "orders", cfg: configFor(c, "weir-default", "orders")}
	r.cfg.Cluster, r.cfg.Cluster.Brokers = login, c.Brokers()
	return r
}

func password(text string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return text, nil }
}

// useEverything makes every kind of request, after producing to the source as that user.
func (r *rig) useEverything(producer kafkawire.Config) {
	r.t.Helper()
	ctx := r.t.Context()
	b := r.open()
	c, err := kafkawire.New(producer, nil)
	r.must(err)
	defer c.Close()
	_, err = kafkawire.NewProducer(c.Client(), 0, 0).Append(ctx, partition{Topic: r.topic}, []kafkawire.Record{{Value: []byte("a")}}, 1)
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
			r := securedRig(t, kafkawire.Config{TLS: client.Clone, SASL: mechanism, User: "weir", Credential: password("right")},
				kfake.TLS(server), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "weir", "right"))
			r.useEverything(r.cfg.Cluster)

			for _, wrong := range []string{"hunter2", "hunter2\a"} { // SCRAM forbids the second
				r.cfg.Cluster.Credential = password(wrong)
				if err := r.wantRefused("WEIR_KAFKA_PASSWORD"); strings.Contains(err.Error(), "hunter2") {
					t.Errorf("%q gives the password away", err)
				}
			}
			r.cfg.Cluster.TLS = (&tls.Config{RootCAs: x509.NewCertPool()}).Clone
			_ = r.wantRefused("WEIR_KAFKA_TLS_CA")
		})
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
	r := securedRig(t, kafkawire.Config{SASL: "plain", User: "weir", Credential: password("secret")}, kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.Superuser("PLAIN", "admin", "secret"), kfake.User("PLAIN", "weir", "secret", acls...), sourceOnly)
	admin := r.cfg.Cluster
	admin.User = "admin"
	r.useEverything(admin)

	r.cfg.Cluster.User = "reader"
	_ = r.wantRefused("ACLs", "weir-default-inbox")
}

func TestOlderProtocolVersions(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"2.2": kversion.V2_2_0(), "2.8": kversion.V2_8_0()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := securedRig(t, kafkawire.Config{}, kfake.MaxVersions(versions))
			r.useEverything(r.cfg.Cluster)
			if at := r.deferOne(r.open(), "a"); (at.Log == kafkawire.NoTopicID) != (name == "2.2") {
				t.Errorf("the log's identity is %d", at.Log)
			}
		})
	}
}

func TestCreationKeepsTheSettingsThatTheClusterAllows(t *testing.T) {
	t.Parallel()
	for _, forbidden := range [][]string{{segmentSize}, {minInSync}, {segmentSize, minInSync}} {
		r := newRig(t, kafkatest.StartFake(t), 1)
		r.cfg.ReplicationFactor = 3
		var last atomic.Pointer[[]kmsg.CreateTopicsRequestTopicConfig]
		r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: -1, When: func(req kmsg.Request) bool {
			configs := req.(*kmsg.CreateTopicsRequest).Topics[0].Configs
			last.Store(&configs)
			return slices.ContainsFunc(configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return slices.Contains(forbidden, c.Name) })
		}})
		if r.open(); len(*last.Load()) != 5-len(forbidden) {
			t.Errorf("with %q forbidden, the topic got %d of 5 settings", forbidden, len(*last.Load()))
		}
	}
}
