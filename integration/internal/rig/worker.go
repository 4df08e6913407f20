package rig

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
)

// Worker is one `weir run` process.
type Worker struct {
	t       testing.TB
	dir     string
	cmd     *exec.Cmd
	exited  chan struct{}
	awaited bool // the test knows that it has exited
}

// Start starts n workers at once, with env added to the pool's, and waits until they are ready and AwaitBalanced.
func (p *Pool) Start(n int, env ...string) []*Worker {
	p.t.Helper()
	workers := make([]*Worker, n)
	for i := range workers {
		workers[i] = p.Launch(env...)
	}
	for _, w := range workers {
		w.AwaitReady()
	}
	p.AwaitBalanced()
	return workers
}

// Launch starts a worker and waits for nothing. If it exits unexpectedly the test fails, and a failed test shows its log.
func (p *Pool) Launch(env ...string) *Worker {
	p.t.Helper()
	w := &Worker{t: p.t, dir: p.t.TempDir(), cmd: exec.Command(p.Binary, "run"), exited: make(chan struct{})}
	stdout, outErr := os.Create(filepath.Join(w.dir, "stdout"))
	stderr, errErr := os.Create(filepath.Join(w.dir, "stderr"))
	Must(p.t, errors.Join(outErr, errErr))
	defer stdout.Close()
	defer stderr.Close()
	w.cmd.Env, w.cmd.Stdout, w.cmd.Stderr, w.cmd.SysProcAttr = slices.Concat(p.Env, env), stdout, stderr, dieWithTest()
	Must(p.t, w.cmd.Start())
	go func() {
		_ = w.cmd.Wait() // ProcessState says how it ended
		close(w.exited)
	}()
	p.t.Cleanup(w.remove)
	p.workers = append(p.workers, w)
	return w
}

// Workers returns the workers that have not exited, oldest first.
func (p *Pool) Workers() []*Worker {
	return slices.DeleteFunc(slices.Clone(p.workers), (*Worker).hasExited)
}

// Stop ends all workers with SIGTERM, and expects clean exits.
func (p *Pool) Stop() {
	p.t.Helper()
	workers := p.Workers()
	for _, w := range workers {
		w.Signal(syscall.SIGTERM)
	}
	for _, w := range workers {
		w.awaitCleanExit()
	}
}

// AwaitBalanced waits until the running workers, and no others, share all shards evenly.
func (p *Pool) AwaitBalanced() {
	p.t.Helper()
	Await(p.t, "the shards to be balanced", func() error {
		overview, running := p.Overview(), p.Workers()
		var owned []int
		total := 0
		for _, w := range overview.Workers {
			if p.processOf(w) != nil {
				owned, total = append(owned, len(w.Shards)), total+len(w.Shards)
			}
		}
		even := total > 0 && total == len(overview.Shards) && slices.Max(owned)-slices.Min(owned) <= 1
		return Want(even && len(owned) == len(running), "%d workers run, and the pool has %+v", len(running), overview.Workers)
	})
}

// Lead waits until one of the running workers leads the pool, and returns it.
func (p *Pool) Lead() (lead *Worker) {
	p.t.Helper()
	Await(p.t, "a worker to lead", func() error {
		workers := p.Overview().Workers
		if i := slices.IndexFunc(workers, func(w admin.Worker) bool { return w.Lead }); i >= 0 {
			lead = p.processOf(workers[i])
		}
		return Want(lead != nil, "the pool has %+v", workers)
	})
	return lead
}

// Owner waits until a running worker owns the tenant. It returns that worker, and which of all the tenants it owns.
func (p *Pool) Owner(tenant string, all []string) (owner *Worker, owned []string) {
	p.t.Helper()
	Await(p.t, "a worker to own "+tenant, func() error {
		overview := p.Overview()
		for _, w := range overview.Workers {
			elsewhere := func(name string) bool { return !slices.Contains(w.Shards, message.ShardOf(name, len(overview.Shards))) }
			if owner = p.processOf(w); owner != nil && !elsewhere(tenant) {
				owned = slices.DeleteFunc(slices.Clone(all), elsewhere)
				return nil
			}
		}
		return fmt.Errorf("the pool has %+v", overview.Workers)
	})
	return owner, owned
}

// processOf returns the running process behind a worker of the overview, or nil.
func (p *Pool) processOf(worker admin.Worker) *Worker {
	running := p.Workers()
	if i := slices.IndexFunc(running, func(w *Worker) bool { return w.Is(worker.Name) }); i >= 0 && worker.Live {
		return running[i]
	}
	return nil
}

// PID returns the process's id.
func (w *Worker) PID() int { return w.cmd.Process.Pid }

// Is reports whether `weir pool show` means this worker by the name.
func (w *Worker) Is(name string) bool { return strings.HasSuffix(name, fmt.Sprintf("/%d", w.PID())) }

// Log returns its standard error so far.
func (w *Worker) Log() string { return w.read("stderr") }

// Stdout returns its standard output so far.
func (w *Worker) Stdout() string { return w.read("stdout") }

func (w *Worker) read(name string) string {
	w.t.Helper()
	text, err := os.ReadFile(filepath.Join(w.dir, name))
	Must(w.t, err)
	return string(text)
}

// AwaitLog waits until the log holds the text.
func (w *Worker) AwaitLog(text string) {
	w.t.Helper()
	Await(w.t, "the log", func() error { return Want(strings.Contains(w.Log(), text), "it lacks %q", text) })
}

var listening = regexp.MustCompile(`listening.*address"?[=:]"?([0-9.]+:[0-9]+)`)

// URL waits until the worker listens, and returns http://HOST:PORT.
func (w *Worker) URL() (url string) {
	w.t.Helper()
	Await(w.t, "the worker to listen", func() error {
		Must(w.t, Want(!w.hasExited(), "worker %d has exited", w.PID()))
		match := listening.FindStringSubmatch(w.Log())
		if match == nil {
			return errors.New("it has logged no address")
		}
		url = "http://" + match[1]
		return nil
	})
	return url
}

// Get requests a path from the worker. If there is no answer, the status is 0 and the body says why.
func (w *Worker) Get(path string) (status int, body string) {
	w.t.Helper()
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(w.URL() + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

// AwaitReady waits until /readyz answers 200.
func (w *Worker) AwaitReady() {
	w.t.Helper()
	w.awaitReadyz(http.StatusOK, "")
}

// AwaitNotReady waits until /readyz answers 503 with a reason that holds the text.
func (w *Worker) AwaitNotReady(reason string) {
	w.t.Helper()
	w.awaitReadyz(http.StatusServiceUnavailable, reason)
}

func (w *Worker) awaitReadyz(want int, text string) {
	w.t.Helper()
	Await(w.t, fmt.Sprintf("/readyz to answer %d %s", want, text), func() error {
		status, body := w.Get("/readyz")
		return Want(status == want && strings.Contains(body, text), "worker %d answers %d %s", w.PID(), status, body)
	})
}

// Signal sends a signal and waits for nothing.
func (w *Worker) Signal(signal syscall.Signal) {
	w.t.Helper()
	Must(w.t, w.cmd.Process.Signal(signal))
}

// Freeze sends SIGSTOP, and waits until it has taken effect. Until then other threads go on sending.
func (w *Worker) Freeze() {
	w.t.Helper()
	w.Signal(syscall.SIGSTOP)
	Await(w.t, "the worker to stand still", func() error {
		pid, err := syscall.Wait4(w.PID(), nil, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return Want(pid == w.PID(), "it has not stopped: %v", err)
	})
}

// Thaw sends SIGCONT.
func (w *Worker) Thaw() { w.Signal(syscall.SIGCONT) }

// Stop sends SIGTERM, and expects a clean exit.
func (w *Worker) Stop() {
	w.t.Helper()
	w.Signal(syscall.SIGTERM)
	w.awaitCleanExit()
}

// Kill is kill -9.
func (w *Worker) Kill() {
	w.t.Helper()
	w.Signal(syscall.SIGKILL)
	w.Wait()
}

// Wait waits for the worker to exit, and returns its exit code: -1 if a signal ended it.
func (w *Worker) Wait() int {
	w.t.Helper()
	select {
	case <-w.exited:
	case <-time.After(Patience()):
		w.t.Fatalf("worker %d did not exit", w.PID())
	}
	w.awaited = true
	return w.cmd.ProcessState.ExitCode()
}

func (w *Worker) awaitCleanExit() {
	w.t.Helper()
	if code := w.Wait(); code != 0 {
		w.t.Errorf("worker %d exited with %d after SIGTERM", w.PID(), code)
	}
}

// PeakRSS returns the most memory that the running worker has had, in bytes. Outside Linux it is what it has now.
func (w *Worker) PeakRSS() int64 {
	w.t.Helper()
	kibibytes, err := peakRSS(w.PID())
	Must(w.t, err)
	return kibibytes << 10
}

func (w *Worker) hasExited() bool {
	select {
	case <-w.exited:
		return true
	default:
		return false
	}
}

func (w *Worker) remove() {
	if w.hasExited() && !w.awaited {
		w.t.Errorf("worker %d ended by itself: %v", w.PID(), w.cmd.ProcessState)
	}
	_ = w.cmd.Process.Kill() // fails only if it has exited
	<-w.exited
	if w.t.Failed() {
		const shown = 16 << 10
		log := w.Log()
		if len(log) > 2*shown {
			log = log[:shown] + "\n[...]\n" + log[len(log)-shown:]
		}
		w.t.Logf("log of worker %d:\n%s", w.PID(), log)
	}
}
