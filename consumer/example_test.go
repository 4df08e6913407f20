package consumer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/sinks"
)

// mailer is a sink. It prints each mail, where a real one would call its provider.
type mailer struct {
	mu  sync.Mutex // Send is called concurrently
	out io.Writer
}

func (s *mailer) Send(_ context.Context, m sinks.Message) error {
	var mail struct{ To string }
	if err := json.Unmarshal(m.Body, &mail); err != nil {
		// Trying again cannot help: the message becomes a dead letter, and the tenant goes on.
		return &sinks.RejectedError{Err: err}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Any other error uses one attempt. After a crash a message can come again, with the same
	// m.IdempotencyKey.
	_, err := fmt.Fprintf(s.out, "%q mails %q\n", m.Tenant, mail.To)
	return err
}

// deliverMail runs a worker until ctx ends.
func deliverMail(ctx context.Context, out io.Writer) error {
	return consumer.Run(ctx, consumer.WithSink(&mailer{out: out}))
}

// This program is a worker with a sink of its own. It takes the settings of `weir run`, less WEIR_SINK:
//
//	WEIR_DATABASE_URL=postgres://localhost/app WEIR_NATS_STREAM=MAIL \
//	WEIR_DEFAULT_LIMIT='20/s leaky' WEIR_DEFAULT_CONCURRENCY=1 go run .
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := deliverMail(ctx, os.Stdout)
	stop()
	if err != nil {
		slog.Error("the worker cannot run", "error", err)
		os.Exit(1)
	}
}
