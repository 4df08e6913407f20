package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/store"
)

// typed returns a new terminal on which someone has typed text.
func typed(t *testing.T, text string) *os.File {
	keyboard := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { keyboard.Close() })
	if err := unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	n := must(unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN))(t)
	terminal := must(os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { terminal.Close() })
	must(keyboard.WriteString(text))(t)
	return terminal
}

func TestPurgeAsksAtATerminal(t *testing.T) {
	p := onPostgres(t)
	p.join()
	p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("acme", 42)}})
	for answer, outcome := range map[string]string{"\n": "not confirmed", "no\n": "not confirmed", " Y \n": "no worker answered"} {
		var stderr bytes.Buffer
		Main(t.Context(), []string{"tenant", "purge", "acme", "--timeout", "1ms"}, typed(t, answer), io.Discard, &stderr)
		contains(t, stderr.String(), "(now 42). Go on? [y/N]", outcome)
	}
}
