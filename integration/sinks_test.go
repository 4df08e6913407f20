package integration

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/natstest"
)

// A delivery is a message as read back from a sink.
type delivery struct {
	tenant, id, key string
	body            []byte
}

// A sink is the variables that select it, and a way to read all that it has, in order.
type sink struct {
	env  []string
	read func() []delivery
}

func TestAnySourceWorksWithAnySink(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, *rig.Pool) sink{
		"nats": natsSink, "kafka": kafkaSink, "postgres": postgresSink, "stdout": stdoutSink, "http": httpSink,
	} {
		t.Run(name, func(t *testing.T) {
			each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
				const count = 60
				p := newPool(t, kind, "WEIR_HOLD=100ms")
				out := open(t, p)
				p.Run("tenant", "pause", "acme") // so that one tenant goes through the delay log
				p.Dump("acme", count)
				p.Dump("a.b", count)
				p.Start(1, out.env...)
				awaitBacklog(p, "acme", count)
				p.Run("tenant", "resume", "acme")
				seen, keys := map[string]int{}, map[string]bool{"": true}
				for _, got := range awaitSink(t, p, out, 2*count) {
					seen[got.tenant]++
					id := strconv.Itoa(seen[got.tenant])
					rig.Must(t, rig.Want(got.id == id && !keys[got.key] && strings.TrimSpace(string(got.body)) == `{"id":"`+id+`"}`,
						"message %s of tenant %q arrived as %q with key %q: %s", id, got.tenant, got.id, got.key, got.body))
					keys[got.key] = true
				}
				rig.Check(t, rig.Want(seen["acme"] == count && seen["a.b"] == count, "delivered %v", seen))
			})
		})
	}
}

// awaitSink waits for the pool to count n deliveries, and returns what the sink has, which must be as many.
func awaitSink(t *testing.T, p *rig.Pool, s sink, n int) []delivery {
	t.Helper()
	rig.Await(t, "deliveries", func() error {
		totals := p.Overview().Totals
		return rig.Want(totals.Delivered >= int64(n), "counted %+v", totals)
	})
	got := s.read()
	rig.Must(t, rig.Want(len(got) == n, "the sink has %d messages, not %d", len(got), n))
	return got
}

func httpSink(_ *testing.T, p *rig.Pool) sink {
	seen := capture(p)
	return sink{read: func() (all []delivery) {
		for _, r := range seen() {
			all = append(all, delivery{r.Tenant, r.ID, r.Header.Get("Idempotency-Key"), r.Body})
		}
		return all
	}}
}

func natsSink(t *testing.T, p *rig.Pool) sink {
	var server *natstest.Server
	if source, ok := p.Broker.(*rig.NATSBroker); ok {
		server = source.Servers[0]
	} else {
		server = natstest.Start(t)
	}
	stream, err := server.JetStream(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.*"}})
	rig.Must(t, err)
	return sink{[]string{"WEIR_NATS_URL=" + server.URL(), "WEIR_SINK=nats:out.{tenant}"}, func() (all []delivery) {
		info, err := stream.Info(t.Context())
		rig.Must(t, err)
		for sequence := range info.State.LastSeq {
			m, err := stream.GetMsg(t.Context(), sequence+1)
			rig.Must(t, err)
			all = append(all, delivery{m.Header.Get("Weir-Tenant"), m.Header.Get(rig.IDHeader), m.Header.Get("Idempotency-Key"), m.Data})
		}
		return all
	}}
}

func kafkaSink(t *testing.T, p *rig.Pool) sink {
	var cluster *kafkatest.Cluster
	if source, ok := p.Broker.(*rig.KafkaBroker); ok {
		cluster = source.Cluster
	} else {
		cluster = kafkatest.Start(t)
	}
	topic := cluster.Topic(3)
	return sink{[]string{"WEIR_KAFKA_BROKERS=" + strings.Join(cluster.Brokers(), ","), "WEIR_SINK=kafka:" + topic}, func() (all []delivery) {
		for _, r := range rig.ReadTopic(t, cluster, topic) {
			all = append(all, delivery{rig.Header(r, "Weir-Tenant"), rig.Header(r, rig.IDHeader), rig.Header(r, "Idempotency-Key"), r.Value})
		}
		return all
	}}
}

func postgresSink(t *testing.T, p *rig.Pool) sink {
	return sink{[]string{"WEIR_SINK=postgres:app.sent"}, func() []delivery {
		conn, err := pgx.Connect(t.Context(), p.DatabaseURL)
		rig.Must(t, err)
		defer conn.Close(t.Context())
		rows, err := conn.Query(t.Context(), `
			SELECT tenant, (SELECT h->>'value' FROM jsonb_array_elements(headers) h WHERE h->>'name' = $1),
				convert_from(idempotency_key, 'UTF8'), body
			FROM app.sent ORDER BY seq`, rig.IDHeader)
		rig.Must(t, err)
		all, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (d delivery, err error) {
			err = row.Scan(&d.tenant, &d.id, &d.key, &d.body)
			return d, err
		})
		rig.Must(t, err)
		return all
	}}
}

func stdoutSink(t *testing.T, p *rig.Pool) sink {
	return sink{[]string{"WEIR_SINK=stdout"}, func() (all []delivery) {
		for text := range strings.Lines(p.Workers()[0].Stdout()) {
			var line struct {
				Tenant, Body string
				Key          string `json:"idempotency_key"`
				Headers      []struct{ Name, Value string }
			}
			rig.Must(t, json.Unmarshal([]byte(text), &line))
			d := delivery{tenant: line.Tenant, key: line.Key, body: []byte(line.Body)}
			for _, h := range line.Headers {
				if h.Name == rig.IDHeader {
					d.id = h.Value
				}
			}
			all = append(all, d)
		}
		return all
	}}
}
