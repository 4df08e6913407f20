package natsbroker

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/testkit/natstest"
)

func fixed(secret string) func() string { return func() string { return secret } }

func TestNKeyAndDomain(t *testing.T) {
	t.Parallel()
	pair, public, seed := newKey(t, nkeys.PrefixByteUser)
	running := natstest.Start(t, func(o *server.Options) {
		o.JetStreamDomain, o.Nkeys = "hub", []*server.NkeyUser{{Nkey: public}}
	})
	s := siteOn(t, running, jetstream.StreamConfig{}, nats.Nkey(public, pair.Sign))
	s.wantRefusal("refused the credentials")
	s.cfg.NKey, s.cfg.Domain = fixed(string(seed)), "hub"
	b := s.open()
	s.publish(0, 3)
	brokertest.WantNumbered(t, brokertest.Read(t, b), 0, 3)
	brokertest.WaitForLag(t, b, 0)
}

func TestNothingIsSentLate(t *testing.T) {
	for _, own := range []bool{false, true} {
		t.Run(fmt.Sprint("own connection ", own), func(t *testing.T) {
			s := plainSite(t)
			if own {
				s.cfg.Conn = s.server.JetStream(t, nats.ReconnectBufSize(nats.DefaultReconnectBufSize)).Conn()
			}
			b := s.open()
			s.server.Stop()
			brokertest.Eventually(t, "the outage is noticed", func() bool { return !b.conn.IsConnected() })
			_, _, delayErr := b.Delay().Append(t.Context(), 0, []broker.Record{{Tenant: "a", Envelope: []byte("late")}})
			if b.Inbox().Append(t.Context(), 0, []byte("late")) == nil || delayErr == nil || b.Check(t.Context()) == nil {
				t.Error("a call succeeded without a server")
			}
			s.server.Restart()
			brokertest.Eventually(t, "the broker is back", func() bool { return b.Check(t.Context()) == nil })
			s.js = s.server.JetStream(t)
			if n := s.info("weir-p-inbox").State.Msgs + s.info("weir-p-delay").State.Msgs; n != 0 {
				t.Errorf("%d records arrived after their append had failed", n)
			}
		})
	}
}

func TestOwnConnectionIsLeftAsItWas(t *testing.T) {
	s := plainSite(t)
	conn := s.js.Conn()
	conn.SetErrorHandler(nil)
	s.cfg.Server = Server{Conn: conn}
	s.publish(0, 3)
	before := conn.NumSubscriptions()
	b := s.open()
	feed := brokertest.Read(t, b)
	brokertest.WantNumbered(t, feed, 0, 3)
	feed.Stop()
	fill(s, b.Delay(), 10, 1)
	b.Close()
	Inspect(t.Context(), s.cfg, 1<<20, func(finding.Finding) {})
	if after := conn.NumSubscriptions(); !conn.IsConnected() || after != before || conn.ErrorHandler() != nil {
		t.Errorf("the connection is %v, with %d subscriptions where it had %d, or has a new handler", conn.Status(), after, before)
	}
}

func TestWorkersStartTogether(t *testing.T) {
	s := plainSite(t)
	s.cfg.StartLatest = true
	s.publish(0, 3)
	const workers = 6
	results := make(chan error, workers)
	for range workers {
		go func() {
			b, err := Open(t.Context(), s.cfg)
			if err == nil {
				b.Close()
			}
			results <- err
		}()
	}
	for range workers {
		s.must(<-results)
	}
	s.publish(3, 5)
	brokertest.WantNumbered(t, brokertest.Read(t, s.open()), 3, 5)
}
