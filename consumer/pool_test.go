package consumer_test

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/sinks"
)

// eventually waits for something that takes a moment, for longer than any busy machine needs.
func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// journal collects lines from any goroutine.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) await(t *testing.T, text string) {
	t.Helper()
	eventually(t, text, func() bool { return strings.Contains(j.String(), text) })
}

func (j *journal) logger() consumer.Option {
	return consumer.WithLogger(slog.New(slog.NewTextHandler(j, nil)))
}

// background runs a worker until the test ends or stop is called.
func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Errorf("the worker stopped with %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// join runs a worker from the environment, and returns its log once it is in the pool.
func join(t *testing.T, options ...consumer.Option) *journal {
	log := new(journal)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(log)
		}
	})
	background(t, func(ctx context.Context) error { return consumer.Run(ctx, append(options, log.logger())...) })
	log.await(t, "joined the pool")
	return log
}

var discard = sinks.Func(func(context.Context, sinks.Message) error { return nil })

func TestOnlyAWorkerThatJoinsChangesTheDefault(t *testing.T) {
	startServers(t)
	t.Setenv("WEIR_DEFAULT_LIMIT", "5/s")
	join(t, consumer.WithSink(discard))
	db := must(postgres.Open(os.Getenv("WEIR_DATABASE_URL"), "default"))
	defer db.Close()

	t.Setenv("WEIR_DEFAULT_LIMIT", "unlimited")
	t.Setenv("WEIR_DEFAULT_CONCURRENCY", "")
	t.Setenv("WEIR_NATS_SUBJECTS", "mistyped.*")
	if err := consumer.Run(t.Context(), consumer.WithSink(discard)); err == nil {
		t.Fatal("a worker with a wrong subject has run")
	}
	if edits := must(db.History(t.Context(), "", 10)); len(edits) != 1 || edits[0].After.Limit.String() != "5/s" {
		t.Fatalf("after a worker that never joined, the history is %+v", edits)
	}

	t.Setenv("WEIR_NATS_SUBJECTS", "")
	log := join(t, consumer.WithSink(discard))
	if want := `from="limit 5/s, concurrency 1" to="limit unlimited"`; !strings.Contains(log.String(), want) {
		t.Errorf("the log lacks %s", want)
	}
	edits := must(db.History(t.Context(), "", 10))
	if len(edits) != 2 || edits[0].Before.Limit.String() != "5/s" || edits[0].After.Limit.String() != "unlimited" {
		t.Errorf("after a worker that joined, the history is %+v", edits)
	}
	if log := join(t, consumer.WithSink(discard)); strings.Contains(log.String(), "changed") || len(must(db.History(t.Context(), "", 10))) != 2 {
		t.Error("a worker with the same default has changed it")
	}
}
