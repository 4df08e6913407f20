package guides

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// shell is a reader's terminal, in an empty directory.
type shell struct {
	t *testing.T
	// addresses puts the test's own in place of those in a guide.
	addresses *strings.Replacer
	keyboard  io.Writer
	screen    *os.File
	lines     *bufio.Scanner
}

func startShell(t *testing.T, nats string) *shell {
	t.Helper()
	bin, home, broker := t.TempDir(), t.TempDir(), natstest.Start(t).URL()
	rig.Must(t, os.Symlink(rig.Binary(t), filepath.Join(bin, "weir")))
	rig.Must(t, os.Symlink(nats, filepath.Join(bin, "nats")))
	sh := &shell{t: t, addresses: strings.NewReplacer("postgres://weir@127.0.0.1:5433/postgres", "'"+pgtest.URL(t)+"'", "127.0.0.1:9000", freeAddress(t))}

	screen, output, err := os.Pipe()
	rig.Must(t, err)
	defer output.Close()
	cmd := exec.Command("bash")
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = home, output, output, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + home, "NATS_URL=" + broker, "WEIR_NATS_URL=" + broker, "WEIR_HTTP_ADDR=127.0.0.1:0",
	}
	sh.keyboard, err = cmd.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	sh.screen, sh.lines = screen, bufio.NewScanner(screen)
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its jobs too; it fails only if all have ended
		_ = cmd.Wait()
		screen.Close()
		if logs, _ := filepath.Glob(filepath.Join(home, "*.log")); t.Failed() {
			for _, path := range logs {
				text, _ := os.ReadFile(path)
				t.Logf("%s:\n%s", filepath.Base(path), text)
			}
		}
	})
	// If the test's process dies, the shell reads to its end and takes its jobs with it.
	_, err = sh.run(`set -o pipefail; trap 'failed=1' ERR; trap 'kill 0' EXIT`)
	rig.Must(t, err)
	return sh
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// run returns what the commands print, and an error if any of them fails.
func (sh *shell) run(commands string) (string, error) {
	sh.t.Helper()
	const end = "\x1e"
	rig.Must(sh.t, sh.screen.SetReadDeadline(time.Now().Add(rig.Patience())))
	_, err := fmt.Fprintf(sh.keyboard, "failed=\n{\n%s\n} </dev/null\necho \"%s$failed\"\n", commands, end)
	rig.Must(sh.t, err)
	var printed strings.Builder
	for sh.lines.Scan() {
		line, failed, ended := strings.Cut(sh.lines.Text(), end)
		if printed.WriteString(line); ended {
			return printed.String(), rig.Want(failed == "", "a command failed in:\n%s\nIt printed:\n%s", commands, &printed)
		}
		printed.WriteString("\n")
	}
	sh.t.Fatalf("the shell did not come back from:\n%s\nIt printed:\n%s\n%v", commands, &printed, sh.lines.Err())
	return "", nil
}
