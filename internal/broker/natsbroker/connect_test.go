package natsbroker

import (
	"errors"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/testkit/natstest"
)

func TestNKeyAndDomain(t *testing.T) {
	t.Parallel()
	pair, err := nkeys.CreateUser()
	if err != nil {
		t.Fatal(err)
	}
	public, publicErr := pair.PublicKey()
	seed, seedErr := pair.Seed()
	running := natstest.Start(t, func(o *server.Options) {
		o.JetStreamDomain, o.Nkeys = "hub", []*server.NkeyUser{{Nkey: public}}
	})
	s := siteOn(t, running, jetstream.StreamConfig{}, nats.Nkey(public, pair.Sign))
	s.must(errors.Join(publicErr, seedErr))
	s.wantRefusal("refused the credentials")
	s.cfg.NATS.NKey, s.cfg.NATS.Domain = settings.Secret(seed), "hub"
	b := s.open()
	s.publish(0, 3)
	brokertest.WantNumbered(t, brokertest.Read(t, b), 0, 3)
	brokertest.WaitForLag(t, b, 0)
}

func TestNothingIsSentLate(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	s.server.Stop()
	brokertest.Eventually(t, "the outage is noticed", func() bool { return !b.conn.IsConnected() })
	if b.Inbox().Append(t.Context(), 0, []byte("late")) == nil || b.Check(t.Context()) == nil {
		t.Error("a call succeeded without a server")
	}
	s.server.Restart()
	brokertest.Eventually(t, "the broker is back", func() bool { return b.Check(t.Context()) == nil })
	s.js = s.server.JetStream(t)
	if n := s.info("weir-p-inbox").State.Msgs; n != 0 {
		t.Errorf("%d records arrived after their append had failed", n)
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
