package natsbroker

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/sinks"
)

func plainSite(t *testing.T) *site {
	t.Parallel()
	return newSite(t, jetstream.StreamConfig{})
}

func (s *site) wantRefusal(text string) {
	s.Helper()
	b, err := Open(s.Context(), s.cfg)
	if err == nil {
		b.Close()
	}
	var setup *broker.SetupError
	if !errors.As(err, &setup) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
		s.Fatalf("got %v, want a SetupError with %q and no password", err, text)
	}
}

func (s *site) createConsumer(c jetstream.ConsumerConfig) {
	c.Durable = "weir-p"
	_, err := s.js.CreateConsumer(s.Context(), "orders", c)
	s.must(err)
}

// abandon leaves the first messages delivered and unacknowledged.
func (s *site) abandon(b *Broker) {
	failed := brokertest.ReadThen(s, b, func(context.Context) error { return errors.New("crash") })
	failed.Take(1)
	failed.Stop()
}

func TestRefusals(t *testing.T) {
	for want, arrange := range map[string]func(*site){
		"WEIR_NATS_STREAM": func(s *site) { s.cfg.Stream = "typo" },
		"WEIR_NATS_URL":    func(s *site) { s.cfg.URL = "nats://me:hunter2%zz@127.0.0.1:1" },
		"WEIR_NATS_CREDS":  func(s *site) { s.cfg.Creds = fixed("hunter2") },
		"matches none":     func(s *site) { s.cfg.Subjects = []string{"order.new"} },
		"would read again": func(s *site) { s.cfg.Subjects, s.cfg.SinkSubject = []string{"orders.new"}, "orders.{tenant}" },
		"WEIR_RECEIPTS publishes to orders.{tenant}, which": func(s *site) { s.cfg.ReceiptSubject = "orders.{tenant}" },
		"WEIR_RECEIPTS publishes to Weir's":                 func(s *site) { s.cfg.ReceiptSubject = "weir.p.delay.{tenant}" },
		"publishes to Weir's":                               func(s *site) { s.cfg.SinkSubject = "weir.p.delay.{tenant}" },
		"captures Weir's":                                   func(s *site) { s.cfg.DelaySubject = "orders.later" },
		"WEIR_DELAY_SUBJECT mak":                            func(s *site) { s.open(); s.cfg.DelaySubject = "other" },
		"ack policy":                                        func(s *site) { s.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}) },
		"has the filters":                                   func(s *site) { s.createConsumer(jetstream.ConsumerConfig{FilterSubject: "orders.old"}) },
		"push consumer": func(s *site) {
			_, err := s.js.CreatePushConsumer(s.Context(), "orders", jetstream.ConsumerConfig{Durable: "weir-p", DeliverSubject: "out"})
			s.must(err)
		},
		"max_age": func(s *site) {
			_, err := s.js.CreateStream(s.Context(), jetstream.StreamConfig{Name: "weir-p-delay", Subjects: []string{"weir.p.delay.*"}, MaxAge: time.Hour})
			s.must(err)
		},
	} {
		t.Run(want, func(t *testing.T) {
			s := plainSite(t)
			arrange(s)
			s.wantRefusal(want)
		})
	}
}

func TestSinkMayShareTheStreamOutsideTheFilters(t *testing.T) {
	s := plainSite(t)
	s.cfg.Subjects, s.cfg.SinkSubject = []string{"orders.new", "orders.old"}, "orders.out-{tenant}"
	_, err := s.js.Publish(t.Context(), "orders.out-a", []byte("output"))
	s.must(err)
	s.publish(0, 2)
	brokertest.WantNumbered(t, brokertest.Read(t, s.open()), 0, 2)
}

func TestUnsafeConsumerIsRepaired(t *testing.T) {
	s := plainSite(t)
	s.createConsumer(jetstream.ConsumerConfig{MaxDeliver: 3, MaxAckPending: 1, InactiveThreshold: time.Hour, HeadersOnly: true})
	b := s.open()
	info, err := b.source.info(t.Context())
	s.must(err)
	if c := info.Config; c.MaxDeliver != -1 || c.MaxAckPending != maxAckPending || c.InactiveThreshold != 0 || !s.logs.has("max_deliver") {
		t.Errorf("consumer is %+v", c)
	}
	s.publish(0, 5)
	brokertest.WantNumbered(t, brokertest.Read(t, b), 0, 5)
}

func TestDeletedConsumerResumesAtThePoolsStart(t *testing.T) {
	s := plainSite(t)
	s.cfg.StartLatest = true
	s.publish(0, 3)
	s.open()
	next := s.open()
	s.publish(3, 6)
	s.must(s.js.DeleteConsumer(t.Context(), "orders", "weir-p"))
	feed := brokertest.Read(t, next)
	brokertest.WantNumbered(t, feed, 3, 6)
	s.must(s.js.DeleteConsumer(t.Context(), "orders", "weir-p"))
	if feed.Wait() == nil || !s.logs.has("consumer was deleted") {
		t.Error("the deletion went unnoticed")
	}
	s.publish(6, 8)
	brokertest.WantNumbered(t, brokertest.Read(t, s.open()), 3, 8)
}

func TestRetentionKeepsWhatIsUnacknowledged(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, jetstream.StreamConfig{Retention: retention})
			b := s.open()
			s.publish(0, 50)
			s.abandon(b)
			brokertest.WantNumbered(t, brokertest.Read(t, b), 0, 50)
			brokertest.Eventually(t, "the stream is empty", func() bool { return s.info("orders").State.Msgs == 0 })
		})
	}
}

func TestWithoutResetOldMessagesStillComeFirst(t *testing.T) {
	t.Parallel()
	noReset := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.CONSUMER.RESET.>"}}}
	running := natstest.Start(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "me", Password: "right", Permissions: noReset}}
	})
	s := siteOn(t, running, jetstream.StreamConfig{}, nats.UserInfo("me", "right"))
	s.cfg.User, s.cfg.Password = "me", fixed("hunter2")
	s.wantRefusal("WEIR_NATS_PASSWORD")
	s.cfg.Password = fixed("right")
	s.publish(0, 20)
	s.abandon(s.open())
	s.publish(20, 40)
	brokertest.WantNumbered(t, brokertest.Read(t, s.open()), 0, 40)
	if !s.logs.has("waiting for redelivery") {
		t.Error("the consumer was reset after all")
	}
}

func TestAwkwardMessagesPass(t *testing.T) {
	s := plainSite(t)
	largest := make([]byte, s.js.Conn().MaxPayload())
	s.publishAll(
		message.Message{Headers: []sinks.Header{{Name: "Nats-Sequence", Value: []byte("999")}, {Name: "Status", Value: []byte("404")}}},
		message.Message{Body: largest}, message.Message{Body: largest}, message.Message{Body: []byte("last")})
	got := brokertest.Read(t, s.open()).Take(4)
	if got[0].Origin.Offset != 1 || got[0].Body == nil || len(got[0].Headers) != 2 || len(got[2].Body) != len(largest) || string(got[3].Body) != "last" {
		t.Errorf("got %+v, %d bytes, %+v", got[0], len(got[2].Body), got[3])
	}
}

func TestStolenDeliveryEndsRead(t *testing.T) {
	s := plainSite(t)
	b, release := s.open(), make(chan struct{})
	s.publish(0, 1)
	feed := brokertest.ReadThen(t, b, func(context.Context) error { <-release; return nil })
	feed.Take(1)
	brokertest.Eventually(t, "the pull has expired", func() bool {
		info, err := b.source.info(t.Context())
		return err == nil && info.NumWaiting == 0
	})
	s.publish(1, 4)
	_, err := s.js.Conn().Request("$JS.API.CONSUMER.MSG.NEXT.orders.weir-p", nil, time.Minute)
	close(release)
	s.must(err)
	if err := feed.Wait(); !strings.Contains(err.Error(), "one was lost") {
		t.Errorf("Read ended with %v", err)
	}
}

func TestBlockedHandlerHoldsLittleAndGetsNoRepeats(t *testing.T) {
	s := plainSite(t)
	b, release := s.open(), make(chan struct{})
	s.publish(0, 4*batchMessages)
	feed := brokertest.ReadThen(t, b, func(context.Context) error { <-release; return nil })
	feed.Take(1)
	time.Sleep(ackWait + ackWait/4) // Expiry shows only in what the next pull brings.
	info, err := b.source.info(t.Context())
	close(release)
	s.must(err)
	if info.Delivered.Consumer > 2*batchMessages {
		t.Errorf("%d deliveries while the handler blocked", info.Delivered.Consumer)
	}
	brokertest.WantNumbered(t, feed, 1, 4*batchMessages)
	brokertest.WaitForLag(t, b, 0)
}

func TestRestartEndsReadAndKeepsIdentity(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	s.publish(0, 1)
	feed := brokertest.Read(t, b)
	before := feed.Take(1)[0].Origin
	s.server.Restart()
	if feed.Wait() == nil {
		t.Error("Read outlived its connection")
	}
	s.js = s.server.JetStream(t)
	_, err := s.js.UpdateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders.>", "more"}})
	s.must(err)
	s.server.Restart()
	brokertest.Eventually(t, "the broker is back", func() bool { return b.Check(t.Context()) == nil })
	s.must(b.Rewind(t.Context(), time.Time{}))
	if after := brokertest.Read(t, b).Take(1)[0].Origin; after != before || s.logs.has("recreated") {
		t.Errorf("origin went from %+v to %+v", before, after)
	}
}

func TestClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	servers := natstest.StartCluster(t, 3)
	s := siteOn(t, servers[0], jetstream.StreamConfig{Replicas: 3})
	s.cfg.URL = servers[0].URL() + "," + servers[1].URL()
	b := s.open()
	s.publish(0, 3000)
	partition, replicas := b.source.partition(created(s.info("orders"))), s.info("weir-p-delay").Config.Replicas
	fill(s, b.Delay(), 100, 1)
	s.abandon(b)
	leader := s.info("orders").Cluster.Leader
	for _, running := range servers {
		if running.Name() == leader {
			running.Stop()
		}
	}
	done, next := errors.New("done"), int64(1)
	brokertest.Eventually(t, "all is read in order", func() bool {
		return errors.Is(b.Source().Read(t.Context(), func(_ context.Context, batch []message.Message) error {
			for _, m := range batch {
				if m.Origin.Offset > next || m.Origin.Partition != partition {
					t.Fatalf("got %+v, want %s/%d", m.Origin, partition, next)
				}
				if next = max(next, m.Origin.Offset+1); next > 3000 {
					return done
				}
			}
			return nil
		}), done)
	})
	brokertest.Eventually(t, "the delay log answers", func() bool {
		got, err := b.Delay().Read(t.Context(), 0, "t0", []int64{100, 101})
		if err == nil && (got[0].Envelope == nil || got[1].Envelope != nil || replicas != 3) {
			t.Fatalf("read %v from %d replicas", got, replicas)
		}
		return err == nil
	})
}

func TestDeletedStreamsAreNoticedAndRecreated(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	s.must(b.Inbox().Append(t.Context(), 0, []byte("old")))
	feed, oldLog := brokertest.Follow(t, b, 0, broker.Position{}), fill(s, b.Delay(), 1, 1)
	old := feed.Take(1)[0].At
	s.must(errors.Join(s.js.DeleteStream(t.Context(), "weir-p-inbox"), s.js.DeleteStream(t.Context(), "weir-p-delay")))
	if feed.Wait() == nil {
		t.Error("Follow outlived its stream")
	}
	s.must(s.open().Check(t.Context()))
	s.must(b.Inbox().Append(t.Context(), 0, []byte("new")))
	old.Offset++
	feed = brokertest.Follow(t, b, 0, old)
	if got := feed.Take(1)[0]; got.At.Log == old.Log || string(got.Record) != "new" || fill(s, b.Delay(), 1, 1) == oldLog {
		t.Errorf("a recreated stream passes for the old one: %+v", got)
	}
	feed.Stop()
	brokertest.Eventually(t, "no consumer is left", func() bool { return s.info("weir-p-inbox").State.Consumers == 0 })
}

func TestForeignDelayRecordsMisleadNobody(t *testing.T) {
	s := plainSite(t)
	delay := s.open().Delay()
	fill(s, delay, 10, 1)
	_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: "weir.p.delay.t0", Header: nats.Header{"Nats-Sequence": {"12"}, "Status": {"404"}}})
	s.must(err)
	fill(s, delay, 2, 2)
	got, err := delay.Read(t.Context(), 0, "t0", []int64{6, 7, 8, 9, 10, 11, 12, 13})
	s.must(err)
	for i, record := range got {
		if foreign := i == 5 || i == 7; foreign != (record.Envelope == nil) {
			t.Errorf("record %d has an envelope of %d bytes", 6+i, len(record.Envelope))
		}
	}
}

// TestDocumentedPermissionsSuffice runs the contract as a user with the subjects of docs/nats.md.
func TestDocumentedPermissionsSuffice(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../docs/nats.md")
	if err != nil {
		t.Fatal(err)
	}
	var allowed []string
	for _, match := range regexp.MustCompile(`"((?:\$JS|weir)\.[^"]+)"`).FindAllStringSubmatch(string(page), -1) {
		allowed = append(allowed, strings.NewReplacer("POOL", "p", "STREAM_NAME", "orders").Replace(match[1]))
	}
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
		running := natstest.Start(t, func(o *server.Options) {
			o.Users = []*server.User{{Username: "admin", Password: "a"}, {Username: "weir", Password: "w", Permissions: &server.Permissions{
				Publish: &server.SubjectPermission{Allow: allowed}, Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}},
			}}}
		})
		s := siteOn(t, running, jetstream.StreamConfig{}, nats.UserInfo("admin", "a"))
		s.cfg.User, s.cfg.Password = "weir", fixed("w")
		t.Cleanup(func() {
			if s.logs.has("Violation") {
				t.Error("a permission is missing")
			}
		})
		return s.fixture()
	})
}
