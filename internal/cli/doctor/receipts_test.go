package doctor

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestReceipts(t *testing.T) {
	js := startNATS(t)
	setenv(t, "RECEIPTS", "nats:receipts.{tenant}")
	examine(t).want(failure, "receipts/stream", "correct WEIR_RECEIPTS").wantNoFailure("sink")
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "KEPT", Subjects: []string{"receipts.>"}}))
	examine(t).wantNoFailure("receipts").wantNoFailure("nats").want(ok, "receipts/stream", "KEPT")
	setenv(t, "RECEIPTS", "nats:events.receipts")
	examine(t).want(failure, "nats/source", "WEIR_RECEIPTS publishes to events.receipts")
	setenv(t, "RECEIPTS", "postgres:receipts")
	examine(t).want(warning, "receipts/connection", "correct WEIR_DATABASE_URL")
	setenv(t, "DATABASE_URL", pgtest.URL(t))
	examine(t).want(ok, "receipts/table", "not there yet")
}
