package integration

import (
	"bytes"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestHeadersThatNATSActsOnAreDeferredAndDeliveredOnce(t *testing.T) {
	t.Parallel()
	// run sends them through the delay log of a worker with env added.
	run := func(p *rig.Pool, env ...string) (messages []rig.Message) {
		for _, header := range []map[string]string{
			{"Nats-Msg-Id": "mine"}, {"Nats-Expected-Stream": rig.SourceStream}, {"Nats-Sequence": "7"}, {"Status": "404"},
		} {
			m := p.Next("acme")
			if m.Header = header; header["Status"] != "" {
				m.Body = nil
			}
			messages = append(messages, m)
		}
		p.Run("tenant", "pause", "acme")
		p.Publish(messages...)
		w := p.Start(1, env...)[0]
		awaitBacklog(p, "acme", len(messages))
		w.Stop()
		p.Run("tenant", "resume", "acme")
		p.Start(1, env...)
		return messages
	}
	t.Run("http", func(t *testing.T) {
		t.Parallel()
		p := newPool(t, rig.NATS)
		run(p)
		wantClean(t, p)
	})
	t.Run("nats", func(t *testing.T) {
		t.Parallel()
		p := newPool(t, rig.NATS)
		sink := natsSink(t, p)
		messages := run(p, sink.env...)
		for i, got := range awaitSink(t, p, sink, len(messages)) {
			rig.Check(t, rig.Want(got.id == messages[i].ID && bytes.Equal(got.body, messages[i].Body), "message %d arrived as %+v", i+1, got))
		}
	})
}

func TestADeletedConsumerIsRepaired(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS)
	w := p.Start(1)[0]
	end := p.Flow(rig.Traffic{Tenants: []string{"acme"}, Rate: 50})
	p.AwaitAccepted("acme", 20)
	rig.Must(t, p.Broker.(*rig.NATSBroker).JS.DeleteConsumer(t.Context(), rig.SourceStream, rig.Consumer))
	p.AwaitAccepted("acme", p.Published("acme")+20)
	end()
	w.AwaitReady()
	wantClean(t, p)
	awaitLogged(t, w, `"ERROR"`, rig.Consumer)
}

func TestAConsumerThatWouldLoseMessagesIsRepaired(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS)
	consumer, err := p.Broker.(*rig.NATSBroker).JS.CreateConsumer(t.Context(), rig.SourceStream,
		jetstream.ConsumerConfig{Durable: rig.Consumer, MaxDeliver: 3})
	rig.Must(t, err)
	p.Dump("acme", 20)
	w := p.Start(1)[0]
	wantClean(t, p)
	info, err := consumer.Info(t.Context())
	rig.Must(t, err)
	rig.Check(t, rig.Want(info.Config.MaxDeliver == -1, "max_deliver is still %d", info.Config.MaxDeliver))
	awaitLogged(t, w, `"WARN"`, "max_deliver")
}

// logged returns the lines of the log that hold both the level and the text.
func logged(w *rig.Worker, level, text string) (lines []string) {
	for line := range strings.Lines(w.Log()) {
		if strings.Contains(line, level) && strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func awaitLogged(t *testing.T, w *rig.Worker, level, text string) {
	t.Helper()
	rig.Await(t, "the log", func() error { return rig.Want(logged(w, level, text) != nil, "it has no %s about %s", level, text) })
}

func TestASourceThatDeletesWhatIsAcknowledged(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			source := rig.NewNATS(t, []*natstest.Server{natstest.Start(t)}, func(c *jetstream.StreamConfig) { c.Retention = retention })
			p := rig.NewOn(t, source, pgtest.URL(t), "WEIR_LEASE_TTL=3s", rig.OneAtATime)
			p.Run("tenant", "pause", "acme")
			w := p.Start(1)[0]
			p.Dump("acme", 100)
			rig.Await(t, "the source to be empty", func() error {
				left := source.Stream(rig.SourceStream).CachedInfo().State.Msgs
				return rig.Want(left == 0, "it holds %d", left)
			})
			w.Kill() // Weir has the only copy now
			p.Dump("acme", 100)
			p.Run("tenant", "resume", "acme")
			p.Start(1)
			wantClean(t, p)
		})
	}
}
