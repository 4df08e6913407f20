package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestOtherProgramsVariablesHaveNoEffect(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS, "USER=root", "URL=x", "TIMEOUT=5", "SOURCE=kafka", "POOL=other", "SLOTS=0",
		"WEIR_PORT=tcp://127.0.0.1:8080", "WEIR_SERVICE_HOST=127.0.0.1", "WEIR_PORT_8080_TCP_PROTO=tcp",
		"WEIR_NATS_SUBJECTS=source.other.>,  "+rig.SourceSubject+" ")
	w := p.Start(1)[0]
	p.Dump("acme", 3)
	p.AwaitDelivered()
	complaints := append(logged(w, `"WARN"`, "WEIR_"), logged(w, `"ERROR"`, "WEIR_")...)
	rig.Check(t, rig.Want(len(complaints) == 0, "the worker complained: %q", complaints))
	awaitLogged(t, p.Start(1, "WEIR_SLOTZ=3")[0], `"WARN"`, "WEIR_SLOTZ")
	wantClean(t, p)
}

func TestMistakesAreReportedTogether(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS)
	said := wantRefused(t, p, []string{"WEIR_NATS_STREAM=", "WEIR_HOLD=30", "WEIR_SINK=htp://user:hunter2@127.0.0.1/"},
		"WEIR_NATS_STREAM", "WEIR_HOLD", "WEIR_SINK")
	rig.Check(t, rig.Want(!strings.Contains(said, "hunter2") && !strings.Contains(said, "listening"), "the worker said %s", said))
	wantRefused(t, p, []string{"WEIR_DEFAULT_LIMIT="}, "WEIR_DEFAULT_LIMIT")
	wantRefused(t, p, []string{"WEIR_NATS_STREAM=TYPO"}, "TYPO")
}

func TestASinkThatFeedsTheSourceIsRefused(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		p, sink := newPool(t, kind), "nats:source.{tenant}"
		if source, ok := p.Broker.(*rig.KafkaBroker); ok {
			sink = "kafka:" + source.Topic
		}
		wantRefused(t, p, []string{"WEIR_SINK=" + sink}, "WEIR_SINK", "loop")
	})
}

func TestAWorkerThatDisagreesWithItsPoolIsRefused(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		p := newPool(t, kind)
		p.Start(1)
		others := []string{"WEIR_SHARDS=8", "WEIR_TENANT_FROM=json:customer", "WEIR_KAFKA_GROUP=other", "WEIR_DELAY_TOPIC=other"}
		if kind == rig.NATS {
			others[2], others[3] = "WEIR_NATS_STREAM=OTHER", "WEIR_DELAY_SUBJECT=other"
		}
		for _, setting := range others {
			name, _, _ := strings.Cut(setting, "=")
			wantRefused(t, p, []string{setting, "WEIR_DEFAULT_LIMIT=1/day"}, name, "weir pool")
		}
		limit := p.Overview().DefaultLimit
		rig.Check(t, rig.Want(limit == "unlimited", "a refused worker changed the default limit to %s", limit))
		p.Dump("acme", 5)
		wantClean(t, p)
	})
}

func TestTwoWorkersStartTogetherBehindPgBouncer(t *testing.T) {
	t.Parallel()
	p := rig.NewOn(t, rig.NewBroker(t, rig.NATS), pgtest.Bouncer(t, pgtest.URL(t)), "WEIR_DEFAULT_LIMIT=20/s", "WEIR_HOLD=100ms", rig.OneAtATime)
	workers := p.Start(2)
	for _, tenant := range rig.Tenants("tenant", 10) {
		p.Dump(tenant, 40)
	}
	wantClean(t, p)
	for _, w := range workers {
		rig.Check(t, rig.Want(!strings.Contains(w.Log(), `"ERROR"`), "worker %d logged an error", w.PID()))
	}
}

func TestReadyzNamesWhatIsDownAndRecovers(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"postgres", "nats"} {
		t.Run(part, func(t *testing.T) {
			t.Parallel()
			server := natstest.Start(t)
			source := rig.NewNATS(t, []*natstest.Server{server})
			source.Persist = true
			var p *rig.Pool
			down, up, reason := server.Stop, server.Restart, "NATS"
			if part == "postgres" {
				database := pgtest.Start(t)
				p, down, up, reason = rig.NewOn(t, source, database.URL()), database.Crash, database.Restart, "store"
			} else {
				p = rig.NewOn(t, source, pgtest.URL(t))
			}
			down()
			w := p.Launch()
			for range 2 { // at start, then while running
				w.AwaitNotReady(reason)
				status, _ := w.Get("/healthz")
				rig.Check(t, rig.Want(status == http.StatusOK, "/healthz answers %d", status))
				up()
				w.AwaitReady()
				p.Dump("acme", 5)
				p.AwaitDelivered()
				down()
			}
			up()
			awaitLogged(t, w, `"ERROR"`, reason)
			rig.Check(t, p.History().CheckLoss())
		})
	}
}
