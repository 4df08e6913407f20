// Package bench measures the built binary beside baselines from the same run, and prints a Markdown table.
//
// Run it with `make bench`, on an idle Linux machine. Each benchmark repeats its own runs, so it needs
// -benchtime=1x. No figure fails it; a lost, repeated or reordered message does.
//
// WEIR_BENCH_SCALE multiplies message counts and durations. WEIR_BENCH_RUNS replaces the three runs of which a row is
// the median. WEIR_TEST_BINARY names the binary, so that two can be compared.
// WEIR_BENCH_PROFILE names a directory for the CPU and heap profiles of each worker and NATS server;
// the workers are then built from this checkout.
package bench

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/prometheus/procfs"

	"github.com/weir/weir/integration/internal/rig"
)

var (
	programDir string
	profileDir = os.Getenv("WEIR_BENCH_PROFILE")
)

func TestMain(m *testing.M) {
	rig.Main(m)
	if programDir != "" {
		os.RemoveAll(programDir)
	}
	if len(table) > 0 {
		fmt.Printf("\n%s\n\n| Work | Weir | Baseline | Runs |\n|---|---|---|---|\n%s\n\n", hardware(), strings.Join(table, "\n"))
	}
}

func hardware() string {
	fs, _ := procfs.NewDefaultFS() // every row has read it already
	model, memory := "unknown processor", "unknown"
	if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
		model = cmp.Or(cpus[0].ModelName, model)
	}
	if info, err := fs.Meminfo(); err == nil && info.MemTotalBytes != nil {
		memory = humanize.IBytes(*info.MemTotalBytes)
	}
	return fmt.Sprintf("%s, %d cores shared by all processes, %s memory, %s/%s, %s, nats-server %s, Postgres %s with fsync on.",
		model, runtime.NumCPU(), memory, runtime.GOOS, runtime.GOARCH, runtime.Version(), server.VERSION, postgresVersion)
}

var buildPrograms = sync.OnceValue(func() (err error) {
	if programDir, err = os.MkdirTemp("", "weir-bench-"); err != nil {
		return err
	}
	args := []string{"build", "-race=false", "-o", programDir, "./actor"}
	if profileDir != "" {
		args = append(args, "./profiled")
	}
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
})

func program(b *testing.B, name string) string {
	rig.Must(b, buildPrograms())
	return filepath.Join(programDir, name)
}

func scale(b *testing.B) float64 {
	text := cmp.Or(strings.TrimSpace(os.Getenv("WEIR_BENCH_SCALE")), "1")
	factor, err := strconv.ParseFloat(text, 64)
	rig.Must(b, rig.Want(err == nil && factor > 0 && factor <= 100, "WEIR_BENCH_SCALE is %q: want a number above 0 and up to 100, such as 0.1", text))
	return factor
}

// scaled returns a message count, large enough for a thousand tenants to have a backlog each.
func scaled(b *testing.B, n int) int { return max(int(float64(n)*scale(b)), 4000) }

func scaledTime(b *testing.B, d time.Duration) time.Duration {
	return max(time.Duration(float64(d)*scale(b)), 2*time.Second)
}

func count[N int | float64](n N) string { return humanize.Comma(int64(n)) }

func megabytes(n int64) string { return fmt.Sprintf("%.0f MB", float64(n)/1e6) }
