package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/cli/demo"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// demoProcess is a running `weir demo`, with both its outputs in one file.
type demoProcess struct {
	t    *testing.T
	cmd  *exec.Cmd
	path string
}

func startDemo(t *testing.T, env []string, args ...string) *demoProcess {
	t.Helper()
	d := &demoProcess{t: t, path: filepath.Join(t.TempDir(), "output")}
	output, err := os.Create(d.path)
	rig.Must(t, err)
	defer output.Close()
	d.cmd = exec.CommandContext(t.Context(), rig.Binary(t), append([]string{"demo", "--duration=10m"}, args...)...)
	d.cmd.Env, d.cmd.Stdout, d.cmd.Stderr = append([]string{"WEIR_HTTP_ADDR=127.0.0.1:0"}, env...), output, output
	rig.Must(t, d.cmd.Start())
	t.Cleanup(func() { _ = d.cmd.Wait() }) // the context has killed it, unless it ended before
	return d
}

// await returns the pattern's last group, once the output has a match.
func (d *demoProcess) await(pattern string) (group string) {
	d.t.Helper()
	wanted := regexp.MustCompile(pattern)
	rig.Await(d.t, pattern, func() error {
		text, err := os.ReadFile(d.path)
		rig.Must(d.t, err)
		match := wanted.FindSubmatch(text)
		if match != nil {
			group = string(match[len(match)-1])
		}
		return rig.Want(match != nil, "the output is:\n%s", text)
	})
	return group
}

func (d *demoProcess) interrupt() {
	d.t.Helper()
	rig.Must(d.t, d.cmd.Process.Signal(os.Interrupt))
	rig.Must(d.t, d.cmd.Wait())
}

func shellOutput(t *testing.T, env []string, line string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", line)
	cmd.Env, cmd.Stderr = append([]string{}, env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, &stderr)
	}
	return out
}

func TestDemoInMemory(t *testing.T) {
	t.Parallel()
	followTheDemo(t, "State is kept in memory")
}

func TestDemoOnPostgres(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	followTheDemo(t, "State is kept in Postgres", "WEIR_DATABASE_URL="+url)

	conn, err := pgx.Connect(t.Context(), url)
	rig.Must(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), `SELECT table_name::text FROM information_schema.columns WHERE table_schema = 'weir' AND column_name = 'pool'`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	rig.Must(t, err)
	rig.Check(t, rig.Want(len(tables) > 5, "the demo made only the tables %v", tables))
	for _, table := range tables {
		var left int
		rig.Must(t, conn.QueryRow(t.Context(), "SELECT count(*) FROM "+pgx.Identifier{"weir", table}.Sanitize()).Scan(&left))
		rig.Check(t, rig.Want(left == 0, "%d rows are left in %s", left, table))
	}
}

// followTheDemo does what the demo suggests, in a shell with the same environment.
func followTheDemo(t *testing.T, says string, env ...string) {
	files := t.TempDir()
	d := startDemo(t, slices.Concat(env, []string{"TMPDIR=" + files}))
	d.await(says)
	d.await(`megacorp +50/s +\S+ +[1-9]\S* +\S+ +\S+ +limit `)
	d.await(`hooli +50/s( +\S+){5} +[1-9]`)

	response, err := http.Post(d.await(`curl -d hello (\S+)`), "text/plain", strings.NewReader("hello\x1b[2J"))
	rig.Must(t, err)
	response.Body.Close()
	d.await(`Your message arrived at \S+ for me: hello\\x1b\[2J`)

	response, err = http.Get(d.await(`Dashboard: +(\S+)`))
	rig.Must(t, err)
	page, _ := io.ReadAll(response.Body)
	response.Body.Close()
	rig.Check(t, rig.Want(strings.Contains(string(page), "<title>Weir"), "the dashboard is %s", page))

	shellOutput(t, env, d.await(`Raise a limit: +(.+)\n`))
	d.await(`megacorp +500/s`)

	var top struct {
		Pool admin.Overview
		admin.TenantPage
	}
	rig.Must(t, json.Unmarshal(shellOutput(t, env, d.await(`Raise a limit: +(.+) limit set`)+" top --once --json --sort name --limit 2"), &top))
	rig.Check(t, rig.Want(len(top.Pool.Workers) == 1 && top.Total == 6 && len(top.Tenants) == 2 && top.Tenants[0].Tenant == "acme", "top shows %+v", top))

	d.interrupt()
	d.await(`LONGEST WAIT\nmegacorp +[1-9][\s\S]*\nme +1 +0 `)
	left, err := os.ReadDir(files)
	rig.Check(t, err, rig.Want(len(left) == 0, "it left the files %v", left))
}

func TestDemoEndsOnTimeAndKeepsTheLimit(t *testing.T) {
	weir, start := rig.Binary(t), time.Now()
	var tallies []demo.Tally
	rig.Must(t, json.Unmarshal(shellOutput(t, []string{"WEIR_HTTP_ADDR=127.0.0.1:0"}, fmt.Sprintf("%q demo --duration 4s --json", weir)), &tallies))
	took := time.Since(start).Seconds()
	of := map[string]demo.Tally{}
	for _, tally := range tallies {
		of[tally.Tenant] = tally
	}
	flooder, quiet := of[demo.Flooder], of["acme"]
	rig.Check(t, rig.Want(took >= 4 && len(of) > 0 && float64(flooder.Accepted) <= demo.Limit*(1+took), "after %.1f s it has %+v", took, tallies))
	if rig.Full() { // how far it gets in that time depends on the machine
		rig.Check(t, rig.Want(len(of) == 5 && flooder.Accepted > demo.Limit, "after %.1f s it has %+v", took, tallies),
			rig.Want(quiet.MeanWait > 0 && quiet.MeanWait < flooder.MeanWait, "%+v beside %+v", quiet, flooder))
	}
}

func TestDemoCleansUpAfterAClosedPipe(t *testing.T) {
	t.Parallel()
	files := t.TempDir()
	env := []string{"WEIR_HTTP_ADDR=127.0.0.1:0", "TMPDIR=" + files}
	first := shellOutput(t, env, fmt.Sprintf(`%q demo | { read -r line; echo "$line"; }`, rig.Binary(t)))
	left, err := os.ReadDir(files)
	rig.Check(t, err, rig.Want(strings.HasPrefix(string(first), "Every tenant") && len(left) == 0, "it printed %q and left the files %v", first, left))
}

func TestDemoTrafficFeedsOtherWorkers(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		var source []string
		if kind == rig.NATS {
			source = []string{"WEIR_NATS_URL=" + natstest.Start(t).URL(), "WEIR_NATS_STREAM=MISSING"}
		} else {
			source = []string{
				"WEIR_SOURCE=kafka", "WEIR_KAFKA_BROKERS=" + strings.Join(kafkatest.Start(t).Brokers(), ","),
				"WEIR_KAFKA_TOPICS=" + kafkatest.Name("missing"), "WEIR_POOL=" + kafkatest.Name("demo"),
			}
		}
		d := startDemo(t, source, "traffic", "--listen=127.0.0.1:0")
		receiver := d.await(`"receiving","url":"([^"]+)"`)
		d.await(`"publishing"`)

		p := rig.NewOn(t, namedSource{env: source}, pgtest.URL(t), "WEIR_SINK="+receiver, "WEIR_DEFAULT_LIMIT=50/s")
		p.Start(1)
		p.AwaitTenant(demo.Flooder, "wait", func(t admin.Tenant) bool { return t.Backlog > 0 && t.Delivered > 0 })
		p.AwaitTenant("initech", "be delivered", func(t admin.Tenant) bool { return t.Delivered > 0 })
		letter := p.AwaitDead(1)[0]
		rig.Check(t, rig.Want(letter.Tenant == demo.Refuser, "the dead letter is %+v", letter))
		d.interrupt()
		d.await(`LONGEST WAIT(\n.+)*\nmegacorp +[1-9]`)
	})
}

// namedSource is a source that the test neither creates nor writes to.
type namedSource struct {
	rig.Broker
	env []string
}

func (s namedSource) Env() []string { return s.env }
