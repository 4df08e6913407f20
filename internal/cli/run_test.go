package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/testkit/natstest"
)

func workerOnPostgres(t *testing.T) *pool {
	p := onPostgres(t)
	t.Setenv("WEIR_NATS_STREAM", "EVENTS")
	t.Setenv("WEIR_SINK", "stdout")
	t.Setenv("WEIR_HTTP_ADDR", "127.0.0.1:0")
	return p
}

func TestRunLogsItsFatalError(t *testing.T) {
	p := workerOnPostgres(t)
	taken := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	t.Setenv("WEIR_HTTP_ADDR", taken.Addr().String())
	var last struct{ Level, Error string }
	for line := range strings.Lines(p.fails("WEIR_HTTP_ADDR", "run")) {
		if err := json.Unmarshal([]byte(line), &last); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
	}
	equal(t, "level", last.Level, "ERROR")
	contains(t, last.Error, "give each worker its own")
}

func TestAHangUpDoesNotEndAWorker(t *testing.T) {
	workerOnPostgres(t)
	server := natstest.Start(t)
	must(server.JetStream(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS"}))(t)
	t.Setenv("WEIR_NATS_URL", server.URL())
	t.Setenv("WEIR_DEFAULT_LIMIT", "1/s")
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	log, logged := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer logged.Close()
		status <- Main(ctx, []string{"run"}, strings.NewReader(""), io.Discard, logged)
	}()
	var heard bool
	for lines := bufio.NewScanner(log); lines.Scan(); {
		switch {
		case strings.Contains(lines.Text(), "joined the pool"):
			equal(t, "signal", syscall.Kill(os.Getpid(), syscall.SIGHUP), nil)
		case strings.Contains(lines.Text(), "SIGHUP"):
			heard = true
			stop()
		}
	}
	equal(t, "heard", heard, true)
	equal(t, "status", <-status, 0)
}

func TestARefusedLoginNamesItsSetting(t *testing.T) {
	p := workerOnPostgres(t)
	u := must(url.Parse(os.Getenv("WEIR_DATABASE_URL")))(t)
	u.User = url.User("mistyped")
	t.Setenv("WEIR_DATABASE_URL", u.String())
	p.fails("WEIR_DATABASE_URL", "tenant list")
	p.fails("WEIR_DATABASE_URL", "run")
}
