package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker/natsbroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
)

type natsPublisher struct {
	js              jetstream.JetStream
	stream, subject string
}

// openNATS publishes to the first of the filters or else of the stream's subjects, with "demo"
// for each wildcard. It creates the stream if it is missing.
func openNATS(ctx context.Context, s settings.NATS, log *slog.Logger) (publisher, error) {
	js, release, err := natsbroker.Connect(wiring.NATSServer(s), "weir-demo", log)
	if err != nil {
		return nil, err
	}
	subjects, err := streamSubjects(ctx, js, s)
	if err != nil {
		release()
		return nil, fmt.Errorf("open stream %s: %w", s.Stream, err)
	}
	return natsPublisher{js, s.Stream, strings.NewReplacer("*", "demo", ">", "demo").Replace(subjects[0])}, nil
}

// createReceiptStream does nothing unless the pool keeps its receipts on NATS.
func createReceiptStream(ctx context.Context, s *settings.Settings, log *slog.Logger) error {
	if s.Receipts.Kind != "nats" {
		return nil
	}
	subjects := strings.ReplaceAll(string(s.Receipts.Target), "{tenant}", "*")
	out, err := openNATS(ctx, settings.NATS{URL: s.NATS.URL, Stream: "RECEIPTS", Subjects: []string{subjects}}, log)
	if err == nil {
		out.close()
	}
	return err
}

// streamSubjects returns at least one.
func streamSubjects(ctx context.Context, js jetstream.JetStream, s settings.NATS) ([]string, error) {
	stream, err := js.Stream(ctx, s.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		config := jetstream.StreamConfig{Name: s.Stream, Subjects: s.Subjects, MaxBytes: maxStreamBytes, MaxAge: maxStreamAge}
		if len(s.Subjects) == 0 {
			config.Subjects = []string{Subject}
		}
		stream, err = js.CreateStream(ctx, config)
	}
	switch {
	case err != nil:
		return nil, err
	case len(stream.CachedInfo().Config.Subjects) == 0:
		return nil, errors.New("it has no subjects to publish to")
	case len(s.Subjects) > 0:
		return s.Subjects, nil
	}
	return stream.CachedInfo().Config.Subjects, nil
}

func (p natsPublisher) publish(ctx context.Context, events []event) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	acks := make([]jetstream.PubAckFuture, len(events))
	for i, e := range events {
		m := nats.NewMsg(p.subject)
		m.Data = e.body
		for name, value := range e.headers() {
			m.Header.Set(name, value)
		}
		var err error
		if acks[i], err = p.js.PublishMsgAsync(m, jetstream.WithExpectStream(p.stream)); err != nil {
			return err
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (p natsPublisher) close() { p.js.Conn().Close() }
