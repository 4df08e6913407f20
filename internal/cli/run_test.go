package cli

import (
	"encoding/json"
	"net"
	"net/url"
	"os"
	"strings"
	"testing"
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

func TestARefusedLoginNamesItsSetting(t *testing.T) {
	p := workerOnPostgres(t)
	u := must(url.Parse(os.Getenv("WEIR_DATABASE_URL")))(t)
	u.User = url.User("mistyped")
	t.Setenv("WEIR_DATABASE_URL", u.String())
	p.fails("WEIR_DATABASE_URL", "tenant list")
	p.fails("WEIR_DATABASE_URL", "run")
}
