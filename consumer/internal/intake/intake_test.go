package intake

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

type discardingBroker struct{ broker.Broker }

func (discardingBroker) MaxRecord() int      { return 1 << 20 }
func (discardingBroker) Inbox() broker.Inbox { return discardingInbox{} }

type discardingInbox struct{ broker.Inbox }

func (discardingInbox) Append(context.Context, int, []byte) error { return nil }

func TestAMissingTenantIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	in := Intake{
		Broker: discardingBroker{}, Pool: store.Pool{Definition: store.Definition{Shards: 1}}, Now: time.Now,
		Admit: func(context.Context, int64) error { return nil },
		Log:   slog.New(slog.NewTextHandler(&log, nil)),
	}
	for _, step := range []struct {
		header   string
		warnings int
	}{{"Tenant", 0}, {"Tennant", 1}, {"Tennant", 1}} {
		m := message.Message{Headers: []sinks.Header{{Name: step.header, Value: []byte("acme")}}}
		if err := in.Handle(t.Context(), []message.Message{m, m}); err != nil {
			t.Fatal(err)
		}
		if got := strings.Count(log.String(), "WEIR_TENANT_FROM"); got != step.warnings {
			t.Fatalf("after header %s: %d warnings, want %d:\n%s", step.header, got, step.warnings, &log)
		}
	}
}
