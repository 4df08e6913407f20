package natstest

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestRestartKeepsPortAndStore(t *testing.T) {
	s := Start(t)
	js := s.JetStream(t)
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "kept"}); err != nil {
		t.Fatal(err)
	}
	if _, err := js.Publish(t.Context(), "kept", nil); err != nil {
		t.Fatal(err)
	}
	s.Restart()
	ack, err := s.JetStream(t).Publish(t.Context(), "kept", nil)
	if err != nil || ack.Sequence != 2 {
		t.Fatalf("second publish: %+v, %v", ack, err)
	}
}

func TestClusterReplicates(t *testing.T) {
	js := StartCluster(t, 3)[0].JetStream(t)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "copied", Replicas: 3})
	if err != nil {
		t.Fatal(err)
	}
	if got := len(stream.CachedInfo().Cluster.Replicas); got != 2 {
		t.Fatalf("%d followers, want 2", got)
	}
}
