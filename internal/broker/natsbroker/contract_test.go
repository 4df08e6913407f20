package natsbroker

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/testkit/natstest"
)

// site is a server with the stream "orders" on "orders.>", and the settings of pool "p" for it.
type site struct {
	testing.TB
	server *natstest.Server
	js     jetstream.JetStream
	cfg    Config
	logs   *logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func newSite(t testing.TB, source jetstream.StreamConfig) *site {
	return siteOn(t, natstest.Start(t), source)
}

func siteOn(t testing.TB, server *natstest.Server, source jetstream.StreamConfig, opts ...nats.Option) *site {
	s := &site{TB: t, server: server, js: server.JetStream(t, opts...), logs: &logBuffer{}}
	s.cfg = Config{
		Server: Server{URL: server.URL()}, Stream: "orders",
		Pool: "p", Shards: brokertest.Shards, LeaseTTL: 2 * time.Second, Log: slog.New(slog.NewTextHandler(s.logs, nil)),
	}
	s.createSource(source)
	return s
}

func (s *site) createSource(source jetstream.StreamConfig) {
	s.Helper()
	source.Name = "orders"
	if source.Subjects == nil && source.Mirror == nil {
		source.Subjects = []string{"orders.>"}
	}
	_, err := s.js.CreateStream(s.Context(), source)
	s.must(err)
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) open() *Broker {
	s.Helper()
	b, err := Open(s.Context(), s.cfg)
	s.must(err)
	s.Cleanup(b.Close)
	return b
}

func (s *site) publish(from, to int) { s.publishAll(brokertest.Numbered(from, to)...) }

func (s *site) publishAll(messages ...message.Message) {
	s.Helper()
	var acks []jetstream.PubAckFuture
	for _, m := range messages {
		msg := &nats.Msg{Subject: "orders.new", Data: m.Body, Header: nats.Header{}}
		for _, h := range m.Headers {
			msg.Header.Add(h.Name, string(h.Value))
		}
		ack, err := s.js.PublishMsgAsync(msg, jetstream.WithStallWait(time.Minute))
		s.must(err)
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			s.Fatal(err)
		}
	}
}

func (s *site) info(stream string) *jetstream.StreamInfo {
	s.Helper()
	found, err := s.js.Stream(s.Context(), stream)
	s.must(err)
	return found.CachedInfo()
}

func (s *site) fixture() brokertest.Fixture {
	return brokertest.Fixture{
		Open:    func(*testing.T) broker.Broker { return s.open() },
		Publish: func(_ *testing.T, messages ...message.Message) { s.publishAll(messages...) },
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture { return newSite(t, jetstream.StreamConfig{}).fixture() })
}
