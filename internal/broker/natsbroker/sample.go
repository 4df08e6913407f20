package natsbroker

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/message"
)

// Sample returns about most of the source's messages, recent ones if it can. It needs no consumer, and changes nothing.
func Sample(ctx context.Context, cfg Config, most int) (messages []message.Message, err error) {
	note := func(f finding.Finding) {
		if f.Status == finding.Failure {
			err = errors.New(f.Detail)
		}
	}
	inspect(cfg, note, func(in *inspection) { messages, err = in.sample(ctx, most) })
	return messages, err
}

func (in *inspection) sample(ctx context.Context, most int) (messages []message.Message, err error) {
	stream, err := look(ctx, in, func(ctx context.Context) (jetstream.Stream, error) { return in.js.Stream(ctx, in.source.stream) })
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	if !info.Config.AllowDirect && !in.hosts(info) {
		// The leader answers in base64. Past max_payload that closes a leaf node's link, for all its clients.
		return nil, fmt.Errorf("stream %s is on another server or cluster, and lacks allow_direct", info.Config.Name)
	}
	filters := in.source.filters
	if len(filters) == 0 {
		filters = []string{">"}
	}
	each, state := max(most/len(filters), 1), info.State
	recent := state.LastSeq - min(state.LastSeq, uint64(each)) + 1
	for _, filter := range filters[:min(len(filters), most)] {
		found, err := in.sampleFrom(ctx, stream, filter, recent, each)
		if err == nil && len(found) == 0 {
			found, err = in.sampleFrom(ctx, stream, filter, 1, each)
		}
		if err != nil {
			return nil, err
		}
		messages = append(messages, found...)
	}
	return messages, nil
}

// hosts reports whether the stream is on the connected server, or in its cluster.
func (in *inspection) hosts(stream *jetstream.StreamInfo) bool {
	c := stream.Cluster
	return c != nil && (c.Leader == in.conn.ConnectedServerName() || c.Name != "" && c.Name == in.conn.ConnectedClusterName())
}

func (in *inspection) sampleFrom(ctx context.Context, stream jetstream.Stream, filter string, next uint64, most int) (messages []message.Message, _ error) {
	for range most {
		m, err := look(ctx, in, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
			return stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(filter))
		})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		}
		if err != nil {
			return nil, err
		}
		if next = m.Sequence + 1; m.Header.Get("Nats-Schedule") == "" && m.Header.Get("Nats-Marker-Reason") == "" {
			messages = append(messages, message.Message{
				Origin:  message.Origin{Offset: int64(m.Sequence), Time: m.Time.UnixNano()},
				Subject: m.Subject, Body: notNil(m.Data), Headers: sortedHeaders(m.Header),
			})
		}
	}
	return messages, nil
}
