// Package watchdog cleans up after a test's server, however the test process ends.
package watchdog

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// script reads server process ids, 0 for none, until its input closes. Then it ends the last
// server it was told of and removes the directory.
const script = `pid=0
while read -r line; do pid=$line; done
if [ "$pid" != 0 ]; then kill -"$1" "$pid"; sleep 2; fi
rm -rf "$2"`

// Dog watches one server and its directory.
type Dog struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

// Start returns a Dog that will end its server with stop, and remove dir.
func Start(dir string, stop syscall.Signal) (d *Dog, err error) {
	d = &Dog{cmd: exec.Command("sh", "-c", script, "watchdog", strconv.Itoa(int(stop)), dir)}
	// In its own process group it outlives a Ctrl-C.
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if d.input, err = d.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return d, d.cmd.Start()
}

// Watch names the server's process, or 0 once it has ended.
func (d *Dog) Watch(pid int) { fmt.Fprintln(d.input, pid) }

// Close cleans up now.
func (d *Dog) Close() error {
	d.input.Close()
	return d.cmd.Wait()
}
