package rig

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/message/subject"
	"github.com/weir/weir/internal/testkit/natstest"
)

// The names on a test's own NATS servers.
const (
	SourceStream  = "SOURCE"
	SourceSubject = "source.jobs"
	Consumer      = "weir-default"
	DelayStream   = "weir-default-delay"
)

// NATSBroker is a source stream.
type NATSBroker struct {
	Servers []*natstest.Server
	JS      jetstream.JetStream
	// Persist makes Append outlast an outage, by repeating each publish under one Nats-Msg-Id.
	Persist bool
	t       testing.TB
}

// NewNATS creates the source stream, with a replica on each server.
func NewNATS(t testing.TB, servers []*natstest.Server, options ...func(*jetstream.StreamConfig)) *NATSBroker {
	t.Helper()
	js, err := jetstream.New(servers[0].JetStream(t).Conn(),
		jetstream.WithDefaultTimeout(Patience()), jetstream.WithPublishAsyncMaxPending(1<<20))
	Must(t, err)
	config := jetstream.StreamConfig{
		Name: SourceStream, Subjects: []string{"source.>"}, Replicas: len(servers), Duplicates: 10 * time.Minute,
	}
	for _, option := range options {
		option(&config)
	}
	_, err = js.CreateStream(t.Context(), config)
	Must(t, err)
	return &NATSBroker{Servers: servers, JS: js, t: t}
}

func (b *NATSBroker) Env() []string {
	urls := make([]string, len(b.Servers))
	for i, s := range b.Servers {
		urls[i] = s.URL()
	}
	return []string{"WEIR_NATS_URL=" + strings.Join(urls, ","), "WEIR_NATS_STREAM=" + SourceStream}
}

func (b *NATSBroker) Append(ctx context.Context, messages []Message) ([]Position, error) {
	if !b.Persist {
		return b.publish(ctx, messages)
	}
	for {
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		positions, err := b.publish(try, messages)
		cancel()
		if err == nil || ctx.Err() != nil {
			return positions, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (b *NATSBroker) publish(ctx context.Context, messages []Message) ([]Position, error) {
	futures := make([]jetstream.PubAckFuture, len(messages))
	for i, m := range messages {
		header := nats.Header{TenantHeader: {m.Tenant}}
		for name, value := range m.headers() {
			header.Set(name, value)
		}
		if b.Persist {
			header.Set(jetstream.MsgIDHeader, m.Tenant+"/"+m.ID)
		}
		var err error
		if futures[i], err = b.JS.PublishMsgAsync(&nats.Msg{Subject: SourceSubject, Header: header, Data: m.Body}); err != nil {
			return nil, err
		}
	}
	positions := make([]Position, len(messages))
	for i, future := range futures {
		select {
		case ack := <-future.Ok():
			positions[i].Offset = int64(ack.Sequence)
		case err := <-future.Err():
			return nil, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return positions, nil
}

// Stream returns the named stream, with its state as of now.
func (b *NATSBroker) Stream(name string) jetstream.Stream {
	b.t.Helper()
	stream, err := b.JS.Stream(b.t.Context(), name)
	Must(b.t, err)
	return stream
}

func (b *NATSBroker) DelaySize() (held, appended int64) {
	b.t.Helper()
	state := b.Stream(DelayStream).CachedInfo().State
	return int64(state.Msgs), int64(state.LastSeq)
}

func (b *NATSBroker) DelayLog(tenant string, n int) (bodies [][]byte) {
	b.t.Helper()
	stream, on := b.Stream(DelayStream), jetstream.WithGetMsgSubject("weir.default.delay."+subject.Token(tenant))
	for next := uint64(1); len(bodies) < n; {
		record, err := stream.GetMsg(b.t.Context(), next, on)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		}
		Must(b.t, err)
		bodies, next = append(bodies, record.Data), record.Sequence+1
	}
	return bodies
}
