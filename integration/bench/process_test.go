package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/weir/weir/integration/internal/rig"
)

// actor is a server or a baseline, in a process of its own.
type actor struct {
	pid     int
	address string
	stop    func()
}

func startActor(b *testing.B, args ...string) actor {
	cmd := exec.Command(program(b, "actor"), args...)
	cmd.Stderr, cmd.Env = os.Stderr, append(os.Environ(), profileEnv(b)...)
	input, err := cmd.StdinPipe()
	rig.Must(b, err)
	output, err := cmd.StdoutPipe()
	rig.Must(b, err)
	rig.Must(b, cmd.Start())
	stop := sync.OnceFunc(func() {
		input.Close()
		if err := cmd.Wait(); err != nil {
			b.Errorf("%s: %v", args[0], err)
		}
	})
	b.Cleanup(stop)
	line, err := bufio.NewReader(output).ReadString('\n')
	rig.Must(b, rig.Want(err == nil, "%s did not get ready: %v", args[0], err))
	return actor{cmd.Process.Pid, strings.TrimSpace(line), stop}
}

// process is a named process, with its children.
type process struct {
	name string
	pid  int
}

// cpuSeconds returns what each process has used so far, with its living and its ended children.
func cpuSeconds(b *testing.B, processes []process) map[string]float64 {
	const ticksPerSecond = 100
	all, err := procfs.AllProcs()
	rig.Must(b, err)
	used := map[string]float64{}
	for _, candidate := range all {
		stat, err := candidate.Stat()
		if err != nil {
			continue // it has just ended
		}
		for _, p := range processes {
			// The harness's children are the other processes.
			if p.pid == os.Getpid() && stat.PID == p.pid {
				used[p.name] += stat.CPUTime()
			} else if p.pid != os.Getpid() && (stat.PID == p.pid || stat.PPID == p.pid) {
				used[p.name] += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
			}
		}
	}
	return used
}

// meterCPU starts a meter. Calling end logs the CPU seconds used since, and returns them as shares of a core.
func meterCPU(b *testing.B, what string, processes ...process) (end func() map[string]float64) {
	processes = append(processes, process{"harness", os.Getpid()})
	before, start := cpuSeconds(b, processes), time.Now()
	return func() map[string]float64 {
		after, elapsed := cpuSeconds(b, processes), time.Since(start).Seconds()
		shares := map[string]float64{}
		var parts []string
		for _, p := range processes {
			if _, listed := shares[p.name]; !listed {
				used := after[p.name] - before[p.name]
				shares[p.name], parts = used/elapsed, append(parts, fmt.Sprintf("%s %.2f", p.name, used))
			}
		}
		fmt.Printf("%s: %s took %.1f s; CPU seconds: %s\n", b.Name(), what, elapsed, strings.Join(parts, ", "))
		return shares
	}
}

// awaitCount polls until the count reaches n, and returns its rate. The clock starts at the last
// poll that saw no change, which leaves start-up out.
func awaitCount(b *testing.B, n int, poll func() int) (perSecond float64) {
	first := poll()
	start, moved := time.Now(), time.Now()
	for last := first; last < n; {
		time.Sleep(20 * time.Millisecond)
		asked, now := time.Now(), poll()
		if now == first {
			start = asked
		}
		if now != last {
			last, moved = now, asked
		}
		rig.Must(b, rig.Want(time.Since(moved) < rig.Patience(), "stuck at %d of %d messages for %v", now, n, rig.Patience()))
	}
	return float64(n-first) / time.Since(start).Seconds()
}
