package wiring

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// workerWith returns a worker's settings, of which the test opens only a part.
func workerWith(t *testing.T, values map[string]string) *settings.Settings {
	t.Helper()
	variables := settings.Unset()
	all := map[string]string{"WEIR_DATABASE_URL": "postgres://unused", "WEIR_NATS_STREAM": "UNUSED", "WEIR_SINK": "stdout"}
	maps.Copy(all, values)
	if unknown := variables.Set(all); unknown != nil {
		t.Fatal(unknown)
	}
	return must(variables.Check(settings.Worker))
}

// keep writes the receipts where the variables say.
func keep(t *testing.T, values map[string]string, receipts ...receipt.Receipt) {
	t.Helper()
	writer, release, err := OpenReceipts(t.Context(), workerWith(t, values), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	if rest, err := writer.Write(t.Context(), receipts); err != nil || len(rest) > 0 {
		t.Fatalf("%d receipts are left: %v", len(rest), err)
	}
}

// sample has three receipts of each of 300 tenants. One has an answer, and one a key, that no broker takes.
func sample() (receipts []receipt.Receipt) {
	noise := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for i := range 900 {
		receipts = append(receipts, receipt.Receipt{
			ID: fmt.Sprintf("r%03d", i), Outcome: receipt.Delivered, Answer: delivery.Answer{Body: []byte("ok")},
			Message: delivery.Message{Tenant: fmt.Sprint("a.b *>", i%300), IdempotencyKey: fmt.Sprint("event-", i)},
		})
	}
	receipts[300].Answer.Body, receipts[301].Message.IdempotencyKey = noise, string(noise)
	return receipts
}

// wantSample expects each receipt once, in its tenant's order, and only the large answer to be cut, if any.
func wantSample(t *testing.T, records [][]byte, cut bool) {
	t.Helper()
	last := map[string]string{}
	for _, text := range records {
		var r struct {
			Tenant, Body string
			ID           string `json:"receipt_id"`
			Bytes        []byte `json:"body_base64"`
			Cut          bool   `json:"body_cut"`
		}
		if err := json.Unmarshal(text, &r); err != nil {
			t.Fatal(err)
		}
		large := r.ID == "r300"
		if r.ID <= last[r.Tenant] || r.Cut != (cut && large) || large && len(r.Bytes) < 256<<10 || !large && r.Body != "ok" {
			t.Errorf("after %q comes %.300s, of %d bytes", last[r.Tenant], text, len(text))
		}
		last[r.Tenant] = r.ID
	}
	if len(records) != 900 || len(last) != 300 {
		t.Errorf("there are %d receipts of %d tenants", len(records), len(last))
	}
}

func TestReceiptsOnNATS(t *testing.T) {
	server := natstest.Start(t)
	stream := must(server.JetStream(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "R", Subjects: []string{"receipts.*"}}))
	for range 2 {
		keep(t, map[string]string{"WEIR_RECEIPTS": "nats:receipts.{tenant}", "WEIR_NATS_URL": server.URL()}, sample()...)
	}
	var records [][]byte
	for i := range must(stream.Info(t.Context())).State.Msgs {
		records = append(records, must(stream.GetMsg(t.Context(), i+1)).Data)
	}
	wantSample(t, records, true)
}

func TestReceiptsOnKafka(t *testing.T) {
	cluster := kafkatest.Start(t)
	topic := cluster.Topic(4)
	keep(t, map[string]string{"WEIR_RECEIPTS": "kafka:" + topic, "WEIR_KAFKA_BROKERS": strings.Join(cluster.Brokers(), ",")}, sample()...)
	var records [][]byte
	for _, record := range cluster.Consume(topic, 900) {
		records = append(records, record.Value)
	}
	wantSample(t, records, true)
}

func TestReceiptsInPostgres(t *testing.T) {
	url := pgtest.URL(t)
	for range 2 {
		keep(t, map[string]string{"WEIR_RECEIPTS": "postgres:log.receipts", "WEIR_SINK_DATABASE_URL": url}, sample()...)
	}
	conn := must(pgx.Connect(t.Context(), url))
	defer conn.Close(t.Context())
	wantSample(t, must(pgx.CollectRows(must(conn.Query(t.Context(), `SELECT body FROM log.receipts ORDER BY seq`)), pgx.RowTo[[]byte])), false)

	_, _, err := OpenReceipts(t.Context(), workerWith(t, map[string]string{"WEIR_RECEIPTS": "postgres:a.b.c", "WEIR_DATABASE_URL": url}), nil)
	if !IsSetupError(err) || !strings.HasPrefix(err.Error(), "WEIR_RECEIPTS: ") {
		t.Errorf("a wrong table: %v", err)
	}
}

func TestTheManualsQuerySaysWhatBecameOfAnEvent(t *testing.T) {
	url, noon := pgtest.URL(t), time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	var receipts []receipt.Receipt
	add := func(tenant, event string, outcome receipt.Outcome, status int, body, problem string) {
		n := len(receipts)
		receipts = append(receipts, receipt.Receipt{
			ID: fmt.Sprint(n), Message: delivery.Message{Tenant: tenant, IdempotencyKey: event}, Outcome: outcome, Error: problem,
			StartedAt: noon.Add(time.Duration(n) * time.Minute), Answer: delivery.Answer{Status: status, Body: []byte(body)},
		})
	}
	add("acme", "evt_123", receipt.Busy, 0, "", "refused\x00")
	add("acme", "evt_123", receipt.Retry, 500, "\x00", "HTTP 500")
	add("acme", "evt_1234", receipt.Delivered, 200, "another event", "")
	add("globex", "evt_123", receipt.Delivered, 200, "another customer", "")
	add("acme", "", receipt.Paused, 0, "", "")
	add("acme", "evt_123", receipt.Delivered, 202, `{"thanks": "it's ok"}`, "")
	for i := range 2000 {
		add("acme", fmt.Sprint("other_", i), receipt.Delivered, 200, "ok", "")
	}
	keep(t, map[string]string{"WEIR_RECEIPTS": "postgres:receipts", "WEIR_DATABASE_URL": url}, receipts...)

	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("../../../docs/receipts.md"))), -1)
	query, index := blocks[0][1], blocks[1][1]
	conn := must(pgx.Connect(t.Context(), url))
	defer conn.Close(t.Context())
	must(conn.Exec(t.Context(), index))
	got := must(pgx.CollectRows(must(conn.Query(t.Context(), query)), func(row pgx.CollectableRow) (string, error) {
		v, err := row.Values()
		return fmt.Sprintf("%v %v", v[0].(time.Time).Sub(noon), v[1:]), err
	}))
	want := []string{"0s [busy 0  refused\ufffd]", "1m0s [retry 500 <nil> HTTP 500]", `5m0s [delivered 202 {"thanks": "it's ok"} ]`}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	must(conn.Exec(t.Context(), `ANALYZE receipts`))
	if plan := fmt.Sprint(must(pgx.CollectRows(must(conn.Query(t.Context(), "EXPLAIN "+query)), pgx.RowTo[string]))); !strings.Contains(plan, "receipts_key_idx") {
		t.Errorf("the query does not use the index: %s", plan)
	}
}

func TestTheHTTPSinkTakesMoreCallsAtOnceThanThereAreSlots(t *testing.T) {
	const calls = 600
	var arrived atomic.Int32
	all := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if arrived.Add(1) == calls {
			close(all)
		}
		select {
		case <-all:
		case <-time.After(time.Minute):
			t.Errorf("only %d calls are in flight", arrived.Load())
		}
	}))
	defer server.Close()
	sink, release, err := OpenSink(t.Context(), workerWith(t, map[string]string{"WEIR_SINK": server.URL}), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	var sends sync.WaitGroup
	for range calls {
		sends.Go(func() {
			if err := sink.Send(t.Context(), delivery.Message{Tenant: "acme"}); err != nil {
				t.Error(err)
			}
		})
	}
	sends.Wait()
}

func TestTheHTTPSinkKeepsAnAnswerOnlyForReceipts(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the answer") }))
	defer server.Close()
	for receipts, want := range map[string]string{"": "", "stdout": "the"} {
		s := workerWith(t, map[string]string{"WEIR_SINK": server.URL, "WEIR_RECEIPTS": receipts, "WEIR_RECEIPT_BODY": "3"})
		sink, release, err := OpenSink(t.Context(), s, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		call := &delivery.Call{Context: t.Context()}
		if err := sink.Send(call, delivery.Message{Tenant: "acme"}); err != nil || string(call.Answer.Body) != want {
			t.Errorf("with the receipts %q it keeps %q: %v", receipts, call.Answer.Body, err)
		}
		release()
	}
}
