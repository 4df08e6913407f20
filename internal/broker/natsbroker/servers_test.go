package natsbroker

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/testkit/natstest"
)

// limitedSite is on a server with those limits in its jetstream block, in an account with its own.
func limitedSite(t *testing.T, serverLimits, accountJetStream, accountLimits string) *site {
	file := filepath.Join(t.TempDir(), "nats.conf")
	text := fmt.Sprintf("jetstream { limits { %s } }\nno_auth_user: me\n"+
		"accounts { A { users: [{user: me, password: right}], jetstream { %s }, limits { %s } } }", serverLimits, accountJetStream, accountLimits)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return siteOn(t, natstest.Start(t, func(o *server.Options) {
		if err := o.ProcessConfigFile(file); err != nil {
			t.Fatal(err)
		}
	}), jetstream.StreamConfig{})
}

// findings returns what doctor says, as "status: detail" by check.
func (s *site) findings() map[string]string {
	found := map[string]string{}
	Inspect(s.Context(), s.cfg, 1<<20, func(f finding.Finding) { found[f.Check] = string(f.Status) + ": " + f.Detail })
	return found
}

func (s *site) wantFinding(check, prefix string) {
	s.Helper()
	if got := s.findings()[check]; !strings.HasPrefix(got, prefix) {
		s.Errorf("doctor says %q of the %s, want %q", got, check, prefix)
	}
}

func TestContractUnderLimits(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
		return limitedSite(t, "max_request_batch: 200", "max_ack_pending: 10000", "max_payload: 262144").fixture()
	})
}

func TestMaxAckPendingFitsTheLimit(t *testing.T) {
	for name, limits := range map[string][2]string{
		"server": {"max_ack_pending: 100", ""}, "account": {"", "max_ack_pending: 100"}, "both": {"max_ack_pending: 500", "max_ack_pending: 100"},
	} {
		for _, premade := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " premade ", premade), func(t *testing.T) {
				t.Parallel()
				s := limitedSite(t, limits[0], limits[1], "")
				if premade {
					s.createConsumer(jetstream.ConsumerConfig{MaxAckPending: 1})
				}
				s.open()
				s.wantFinding("consumer", "ok")
				b := s.open()
				s.publish(0, 350)
				brokertest.WantNumbered(t, brokertest.Read(t, b), 0, 350)
				info, err := b.source.info(t.Context())
				s.must(err)
				if info.Config.MaxAckPending != 100 || s.logs.has("repaired") != premade {
					t.Errorf("max_ack_pending is %d, want 100, with a repair only if it was premade", info.Config.MaxAckPending)
				}
			})
		}
	}
}

func TestAccountsMaxPayloadCounts(t *testing.T) {
	t.Parallel()
	s := limitedSite(t, "", "", "max_payload: 262144")
	s.wantFinding("max_payload", "ok: 256 KiB")
	if got := s.open().MaxRecord(); got != 256<<10-recordOverhead {
		t.Errorf("records may have %d bytes", got)
	}
	s = limitedSite(t, "", "", "max_payload: 32768")
	s.wantFinding("max_payload", "failure")
	s.wantRefusal("max_payload of 32768")
}

func TestLoweredMaxPayloadIsFollowed(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	s.server.RestartWith(func(o *server.Options) { o.MaxPayload = 128 << 10 })
	brokertest.Eventually(t, "the broker is back", func() bool { return b.conn.Stats().Reconnects > 0 && b.Check(t.Context()) == nil })
	s.must(b.Inbox().Append(t.Context(), 0, make([]byte, b.MaxRecord())))
}

// A leaf node's link closes, for all its clients, on any message over max_payload.
func TestLargeRecordsThroughALeafNode(t *testing.T) {
	t.Parallel()
	reserved, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	hub := natstest.Start(t, func(o *server.Options) {
		o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = "hub", o.Host, reserved.Addr().(*net.TCPAddr).Port
		reserved.Close()
	})
	leaf := natstest.Start(t, func(o *server.Options) {
		o.JetStream, o.LeafNode.Remotes = false, []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: reserved.Addr().String()}}}}
	})
	s := siteOn(t, hub, jetstream.StreamConfig{})
	s.cfg.URL, s.cfg.Domain = leaf.URL(), "hub"
	brokertest.Eventually(t, "the leaf is linked", func() bool { return strings.HasPrefix(s.findings()["source"], "ok") })
	b, large := s.open(), make([]byte, 900_000)

	s.must(b.Inbox().Append(t.Context(), 0, large))
	at := brokertest.Follow(t, b, 0, broker.Position{}).Take(1)[0].At
	for want := int64(1); want >= 0; want-- {
		if got, _, err := b.Inbox().Unread(t.Context(), 0, at); got != want || err != nil {
			t.Fatalf("%d unread from %+v, want %d: %v", got, at, want, err)
		}
		at.Offset++
	}
	_, offsets, err := b.Delay().Append(t.Context(), 0, []broker.Record{
		{Tenant: "a", Envelope: []byte("a"), Body: large}, {Tenant: "b", Envelope: []byte("b"), Body: large},
	})
	s.must(err)
	// The second is not the tenant's, so the read has to make sure that its record is gone.
	got, err := b.Delay().Read(t.Context(), 0, "a", offsets)
	if s.must(err); len(got[0].Body) != len(large) || got[1].Envelope != nil {
		t.Errorf("read %d bytes, and the envelope %q", len(got[0].Body), got[1].Envelope)
	}
}

func TestTLSWithEitherHandshake(t *testing.T) {
	for _, first := range []bool{false, true} {
		t.Run(fmt.Sprint("handshake_first ", first), func(t *testing.T) {
			t.Parallel()
			lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1
			defer lender.Close()
			trusting := &tls.Config{RootCAs: lender.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
			running := natstest.Start(t, func(o *server.Options) {
				o.TLSConfig, o.TLSHandshakeFirst, o.TLSTimeout = &tls.Config{Certificates: lender.TLS.Certificates}, first, 2
			})
			s := siteOn(t, running, jetstream.StreamConfig{}, nats.Secure(trusting), func(o *nats.Options) error {
				o.TLSHandshakeFirst = first
				return nil
			})
			s.cfg.URL = strings.Replace(s.cfg.URL, "nats://", "tls://", 1)
			s.wantRefusal("TLS with NATS failed")
			s.cfg.TLS = func() *tls.Config { return trusting }
			b := s.open()
			running.Restart()
			brokertest.Eventually(t, "the broker is back", func() bool { return b.conn.Stats().Reconnects > 0 && b.Check(t.Context()) == nil })
		})
	}
}
