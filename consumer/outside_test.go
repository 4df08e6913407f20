package consumer_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/store/postgres"
)

const module = "github.com/weir/weir"

// manualsModule writes the manual's program and its test into a module of their own. That needs
// what Weir needs, so the module cache has it all.
func manualsModule(t *testing.T) string {
	root, dir := must(filepath.Abs("..")), t.TempDir()
	read := func(name string) string { return string(must(os.ReadFile(filepath.Join(root, name)))) }
	blocks := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindAllStringSubmatch(read("docs/embedding.md"), -1)
	if len(blocks) != 2 {
		t.Fatalf("the manual has %d files, want a program and its test", len(blocks))
	}
	for name, content := range map[string]string{
		"main.go": blocks[0][1], "main_test.go": blocks[1][1], "go.sum": read("go.sum"),
		"go.mod": strings.Replace(read("go.mod"), module, "example.com/app", 1) + fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, root),
	} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func goIn(t *testing.T, dir string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, out)
	}
	return string(out)
}

func TestTheManualsProgramOutsideTheCheckout(t *testing.T) {
	dir := manualsModule(t)
	if out := goIn(t, dir, "test", "-v", "-vet=off"); !strings.Contains(out, "--- PASS: TestSend") {
		t.Errorf("the manual's test did not run:\n%s", out)
	}
	goIn(t, dir, "build", "-ldflags=-w", "-o", "app")

	server, js := startServers(t)
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "SMS", Subjects: []string{"sms"}}))
	for _, subject := range []string{"mail", "sms"} {
		for _, tenant := range []string{"acme", "globex"} {
			for range 5 {
				must(js.PublishMsg(t.Context(), &nats.Msg{Subject: subject, Header: nats.Header{"Tenant": {tenant}}, Data: []byte(`{"to": "ann"}`)}))
			}
		}
	}
	var out, log journal
	database := os.Getenv("WEIR_DATABASE_URL")
	app := exec.CommandContext(t.Context(), filepath.Join(dir, "app"), "-postgres", database, "-nats", server.URL())
	app.Env, app.Stdout, app.Stderr = []string{}, &out, &log
	check(app.Start())
	defer func() {
		if t.Failed() {
			t.Log(&out, &log)
		}
	}()

	// A limit by the hour lets one message go at once. Only the limit set from Go lets more.
	want := map[string]int{"mail from acme": 5, "mail from globex": 1, "sms from acme": 1, "sms from globex": 1}
	for pool, deferred := range map[string]int64{"mail": 4, "sms": 8} {
		db := must(postgres.Open(database, pool))
		defer db.Close()
		eventually(t, "the backlog of "+pool, func() bool {
			totals, _ := db.Totals(t.Context()) // the tables may not be there yet
			return totals.Deferred >= deferred && totals.Delivered >= 10-deferred
		})
	}
	check(app.Process.Signal(syscall.SIGTERM))
	if err := app.Wait(); err != nil || strings.Contains(log.String(), "listening") {
		t.Errorf("the program ended with %v, or opened a port", err)
	}
	for line, n := range want {
		if got := strings.Count(out.String(), line+" to ann\n"); got != n {
			t.Errorf("%s: %d messages, want %d", line, got, n)
		}
	}
}
