package cli

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/natstest"
)

// onNATS returns a pool whose worker has run on a real stream, and is still running.
func onNATS(t *testing.T) (*pool, jetstream.JetStream, broker.Broker) {
	p, server := onPostgres(t), natstest.Start(t)
	js := server.JetStream(t)
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}}))(t)
	t.Setenv("WEIR_NATS_URL", server.URL())
	t.Setenv("WEIR_NATS_STREAM", "EVENTS")
	t.Setenv("WEIR_SHARDS", "1")
	p.join()
	return p, js, openBroker(t)
}

func openBroker(t *testing.T) broker.Broker {
	s := must(settings.Load(settings.Broker))(t)
	b := must(wiring.OpenBroker(t.Context(), s, s.Logger(io.Discard)))(t)
	t.Cleanup(b.Close)
	return b
}

var stoppedCommands = []string{"pool set --shards 4", "pool rewind --to 1h --yes", "pool delete --yes"}

func TestChangingAPoolNeedsItStopped(t *testing.T) {
	p := onPostgres(t)
	for _, command := range stoppedCommands {
		p.fails("no worker has run", command)
	}
	p.join()
	for _, command := range stoppedCommands {
		p.fails("running workers (w1): stop them", command)
	}
	p.fails("from 1 to", "pool set --shards 0")
	p.fails("future", "pool rewind --to 2199-01-01")
	p = throughAPI(t)
	for _, command := range stoppedCommands {
		p.fails("Postgres only", command)
	}
}

func TestPoolSetNeedsADrainedPool(t *testing.T) {
	p, _, b := onNATS(t)
	p.commit(store.Commit{Leave: true, Shards: []store.ShardCommit{{
		ShardState: store.ShardState{ShardSummary: store.ShardSummary{Backlog: 5}},
		Tenants:    []store.TenantCommit{waiting("acme", 5)},
	}}})
	p.fails("messages waiting: stop the producers", "pool set --shards 4")
	p.join()
	p.commit(store.Commit{Leave: true, Shards: []store.ShardCommit{{Tenants: []store.TenantCommit{waiting("acme", 0)}}}})

	p.ok("pool set --shards 4")
	equal(t, "shards", len(asJSON[admin.Overview](p, "pool").Shards), 4)

	if err := b.Inbox().Append(t.Context(), 0, []byte("unread")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WEIR_TENANT_FROM", "subject:2")
	t.Setenv("WEIR_NATS_STREAM", "NEXT")
	p.fails("shard 0 has unread messages", "pool set --from-env")
	p.ok("pool set --from-env --skip-broker")
	wanted := must(settings.Load(settings.Broker))(t).Definition()
	wanted.Packed = false // it stays as it was, unless the environment says
	equal(t, "definition", asJSON[admin.Overview](p, "pool").Definition.Definition, wanted)
	t.Setenv("WEIR_DELAY_RECORDS", "packed")
	p.ok("pool", "set", "--from-env", "--skip-broker")
	equal(t, "packed", asJSON[admin.Overview](p, "pool").Definition.Packed, true)
}

func TestPoolRewind(t *testing.T) {
	p, js, b := onNATS(t)
	must(js.Publish(t.Context(), "events.a", []byte("first")))(t)
	readOne := func(b broker.Broker) (body string) {
		ctx, stop := context.WithCancel(t.Context())
		bodies, done := make(chan string, 10), make(chan error, 1)
		go func() {
			done <- b.Source().Read(ctx, func(_ context.Context, batch []message.Message) error {
				bodies <- string(batch[0].Body)
				return nil
			})
		}()
		p.eventually("acknowledgement", func() bool { return len(bodies) > 0 && must(b.Source().Lag(ctx))(t) == 0 })
		stop()
		if err := <-done; err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		return <-bodies
	}
	equal(t, "message", readOne(b), "first")
	p.commit(store.Commit{Leave: true})
	before := asJSON[admin.Overview](p, "pool").Definition.Generation

	p.fails(`"to" not set`, "pool rewind --yes")
	p.fails("add --yes", "pool rewind --to earliest")
	equal(t, "generation after refusals", asJSON[admin.Overview](p, "pool").Definition.Generation, before)

	contains(t, p.ok("pool rewind --to earliest --yes"), "earliest")
	equal(t, "generation", asJSON[admin.Overview](p, "pool").Definition.Generation, before+1)
	equal(t, "message read again", readOne(openBroker(t)), "first")
}

func TestPoolDelete(t *testing.T) {
	p, js, _ := onNATS(t)
	p.ok("limit set acme 1/s")
	p.commit(store.Commit{Leave: true})
	p.fails("--yes", "pool delete")
	equal(t, "streams", must(js.AccountInfo(t.Context()))(t).Streams, 3)

	p.ok("pool delete --yes")
	equal(t, "streams", must(js.AccountInfo(t.Context()))(t).Streams, 1)
	equal(t, "consumers of the source", must(js.Stream(t.Context(), "EVENTS"))(t).CachedInfo().State.Consumers, 0)
	equal(t, "rules", p.ok("limit list --json"), "[]\n")
	if _, err := p.db.Pool(t.Context()); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("the pool's row: %v", err)
	}
}

func TestPoolRewindWarnsOfABacklog(t *testing.T) {
	p := onPostgres(t)
	p.join()
	p.commit(store.Commit{Leave: true, Shards: []store.ShardCommit{{
		ShardState: store.ShardState{ShardSummary: store.ShardSummary{Backlog: 5}},
		Tenants:    []store.TenantCommit{waiting("acme", 5)},
	}}})
	contains(t, p.fails("add --yes", "pool rewind --to 1h"), "5 waiting messages", "delivered twice")
}

func TestPoolDeleteRemovesRulesThatNoWorkerSaw(t *testing.T) {
	p := onPostgres(t)
	for _, command := range []string{"limit set acme 5/s", "tenant pause --all"} {
		p.ok(command)
		p.fails("add --yes", "pool delete")
		p.ok("pool delete --yes")
		equal(t, "rules", p.ok("limit list --json"), "[]\n")
		p.fails("no worker has run", "pool delete --yes")
	}
}
