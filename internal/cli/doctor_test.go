package cli

import (
	"encoding/json"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/testkit/natstest"
)

func TestDoctorFailsOnlyOnAFailure(t *testing.T) {
	p, server := onPostgres(t), natstest.Start(t)
	t.Setenv("WEIR_NATS_URL", server.URL())
	t.Setenv("WEIR_NATS_STREAM", "EVENTS")
	t.Setenv("WEIR_DEFAULT_LIMIT", "5/s")

	r := run(t.Context(), "doctor", "--own-sink", "--json")
	var d diagnosis
	if err := json.Unmarshal([]byte(r.stdout), &d); err != nil || r.code != 1 || d.Failures != 1 {
		t.Errorf("without the stream: got %+v, %v", r, err)
	}
	must(server.JetStream(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS"}))(t)
	text := p.ok("doctor --own-sink")
	contains(t, text, "warning  source replicas", "fix: give the stream 3 replicas", "0 failures")
}
