package natsbroker

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/testkit/natstest"
)

var allStreams = []string{"orders", "weir-p-inbox", "weir-p-delay"}

// moveCreation does to the streams what a restart, an edit and a restart do on an older server.
func (s *site) moveCreation() {
	s.Helper()
	before := s.info("orders").Created
	s.server.MoveCreation(allStreams...)
	s.js = s.server.JetStream(s)
	if !s.info("orders").Created.After(before) {
		s.Fatal("the stream has the same creation time")
	}
}

func TestStreamsKeepTheirIdentityWhenCreatedMoves(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	s.publish(0, 1)
	s.abandon(b)
	partition := fmt.Sprint("orders@", s.info("orders").Created.UnixNano())
	s.must(errors.Join(b.Inbox().Append(t.Context(), 0, []byte("read")), b.Inbox().Append(t.Context(), 0, []byte("unread"))))
	cursors := []broker.Position{{Log: s.info("weir-p-inbox").Created.UnixNano(), Offset: 2}}
	delayLog := fill(s, b.Delay(), 2, 1)

	s.moveCreation()
	// A worker that knows streams by their creation time alone may have stored this.
	cursors = append(cursors, broker.Position{Log: s.info("weir-p-inbox").Created.UnixNano(), Offset: 2})
	s.moveCreation()
	brokertest.Eventually(t, "the broker is back", func() bool { return b.Check(t.Context()) == nil })

	b = s.open()
	wantPartition := func(when string) {
		feed := brokertest.Read(t, b)
		defer feed.Stop()
		if got := feed.Take(1)[0].Origin.Partition; got != partition {
			t.Errorf("%s the partition is %s, want %s", when, got, partition)
		}
	}
	wantPartition("after the restarts")
	s.must(s.js.DeleteConsumer(t.Context(), "orders", "weir-p"))
	b = s.open()
	wantPartition("with a new consumer")
	s.must(b.Rewind(t.Context(), time.Time{}))
	wantPartition("after a rewind")

	for _, cursor := range cursors {
		if got := brokertest.Follow(t, b, 0, cursor).Take(1)[0]; got.At != cursor || string(got.Record) != "unread" {
			t.Errorf("from %+v came %q at %+v", cursor, got.Record, got.At)
		}
	}
	s.must(b.Delay().Trim(t.Context(), 0, "t0", broker.Position{Log: delayLog, Offset: 2}))
	if left := s.info("weir-p-delay").State.Msgs; left != 1 || fill(s, b.Delay(), 1, 1) != delayLog || s.logs.has("are lost") {
		t.Errorf("the delay log has %d records after a trim, want 1, or passes for a new one", left)
	}
}

func TestRecreatedStreamsGetANewIdentity(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	s.publish(0, 1)
	feed := brokertest.Read(t, b)
	partition, delayLog := feed.Take(1)[0].Origin.Partition, fill(s, b.Delay(), 1, 1)
	feed.Stop()
	s.moveCreation()
	s.open()
	for _, name := range allStreams {
		saved := s.info(name).Config // with Weir's metadata
		s.must(s.js.DeleteStream(t.Context(), name))
		_, err := s.js.CreateStream(t.Context(), saved)
		s.must(err)
	}
	b = s.open()
	s.publish(0, 1)
	if brokertest.Read(t, b).Take(1)[0].Origin.Partition == partition || fill(s, b.Delay(), 1, 1) == delayLog {
		t.Error("a recreated stream passes for the old one")
	}
}

func TestIdentityOutlivesAnEditThatDropsTheMetadata(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	delayLog := fill(s, b.Delay(), 1, 1)
	s.moveCreation()
	brokertest.Eventually(t, "the broker is back", func() bool { return b.Check(t.Context()) == nil })
	_, err := s.js.UpdateStream(t.Context(), jetstream.StreamConfig{Name: "weir-p-delay", Subjects: []string{"weir.p.delay.*"}, AllowDirect: true})
	s.must(errors.Join(err, b.Check(t.Context())))
	if fill(s, s.open().Delay(), 1, 1) != delayLog || s.logs.has("are lost") {
		t.Error("the delay log passes for a new one")
	}
}

func TestPoolWithoutIdentitiesKeepsItsNames(t *testing.T) {
	s := plainSite(t)
	s.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: ackWait, MaxAckPending: maxAckPending})
	s.premake("inbox", "delay")
	s.publishWith("weir.p.delay.t0", "waiting", nil)
	s.publish(0, 1)
	s.moveCreation()
	partition, delayLog := fmt.Sprint("orders@", s.info("orders").Created.UnixNano()), s.info("weir-p-delay").Created.UnixNano()
	s.open()
	s.moveCreation()
	b := s.open()
	if got := brokertest.Read(t, b).Take(1)[0].Origin.Partition; got != partition || fill(s, b.Delay(), 1, 1) != delayLog || s.logs.has("repaired") {
		t.Errorf("the partition is %s, want %s; or the delay log has a new name; or a repair was logged", got, partition)
	}
}

func TestUserWhoMayNotEditStreamsGetsAWarning(t *testing.T) {
	t.Parallel()
	noEdits := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.UPDATE.>"}}}
	s := siteOn(t, natstest.Start(t, func(o *server.Options) {
		o.Users, o.NoAuthUser = []*server.User{{Username: "me", Password: "right", Permissions: noEdits}}, "me"
	}), jetstream.StreamConfig{})
	b := s.open()
	before := b.conn.Stats().OutMsgs
	s.must(b.Check(t.Context()))
	if requests := b.conn.Stats().OutMsgs - before; requests != 4 || !s.logs.has("check the permissions") {
		t.Errorf("a check made %d requests, want 4 look-ups, or nothing was logged", requests)
	}
	s.publish(0, 1)
	brokertest.WantNumbered(t, brokertest.Read(t, b), 0, 1)
}
