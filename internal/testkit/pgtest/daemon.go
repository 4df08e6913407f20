package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/weir/weir/internal/testkit/watchdog"
)

// daemon is a server that speaks the Postgres protocol, with a directory and a loopback port of its own.
type daemon struct {
	dir   string
	port  int
	argv  []string
	login string // connection settings that reach the server once it is ready

	user       *syscall.Credential // nil unless the tests run as root, which Postgres refuses
	stopSignal syscall.Signal
	watchdog   *watchdog.Dog
	process    *os.Process // nil while stopped
	exited     chan struct{}
}

func newDaemon(stopSignal syscall.Signal) (*daemon, error) {
	// Not TMPDIR: it can be too long for a socket path, or closed to the server's user.
	dir, err := os.MkdirTemp("/tmp", "weir-pgtest-")
	if err != nil {
		return nil, err
	}
	d := &daemon{dir: dir, stopSignal: stopSignal}
	d.watchdog, err = watchdog.Start(dir, stopSignal)
	if err := errors.Join(err, d.dropRoot()); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return d, nil
}

func (d *daemon) dropRoot() error {
	if os.Geteuid() != 0 {
		return nil
	}
	u, err := user.Lookup("postgres")
	if err != nil {
		if u, err = user.Lookup("nobody"); err != nil {
			return fmt.Errorf("find a user to run the server as: %w", err)
		}
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	d.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(d.dir, uid, gid)
}

func (d *daemon) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = d.dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.user}
	return cmd
}

// startOnFreePort picks a port, calls configure and starts the server. Another process can take
// the port first, so it tries a few.
func (d *daemon) startOnFreePort(configure func() error) (err error) {
	for range 3 {
		if d.port, err = freePort(); err != nil {
			return err
		}
		if err = configure(); err != nil {
			return err
		}
		if err = d.start(); err == nil {
			return nil
		}
	}
	return err
}

func (d *daemon) start() error {
	log, err := os.Create(filepath.Join(d.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := d.command(d.argv[0], d.argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.process, d.exited = cmd.Process, exited
	d.watchdog.Watch(cmd.Process.Pid)
	go func() {
		_ = cmd.Wait() // the log says why
		close(exited)
	}()
	if err := d.awaitReady(); err != nil {
		d.stop()
		out, _ := os.ReadFile(log.Name())
		return fmt.Errorf("start %s: %w\n%s", d.argv[0], err, out)
	}
	return nil
}

// awaitReady asks through the socket in the server's directory, where no other server can answer.
func (d *daemon) awaitReady() error {
	deadline := time.After(patience)
	for {
		err := execute(fmt.Sprintf("host=%s port=%d %s", d.dir, d.port, d.login), "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-d.exited:
			return errors.New("it exited")
		case <-deadline:
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (d *daemon) stop() {
	if d.process == nil {
		return
	}
	_ = d.process.Signal(d.stopSignal) // fails only if it has exited
	<-d.exited
	d.process = nil
	d.watchdog.Watch(0)
}

func (d *daemon) remove() {
	d.stop()
	if err := d.watchdog.Close(); err != nil {
		fmt.Fprintf(os.Stderr, "pgtest: remove %s: %v\n", d.dir, err)
	}
}

func freePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port, nil
}

// programDirs is where Debian, RHEL and Homebrew put servers that are not on PATH.
var programDirs = []string{
	"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/usr/sbin", "/usr/local/pgsql/bin",
	"/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin",
}

func findProgram(name, remedy string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return filepath.EvalSymlinks(path)
	}
	for _, dir := range programDirs {
		if paths, _ := filepath.Glob(filepath.Join(dir, name)); len(paths) > 0 {
			return paths[len(paths)-1], nil
		}
	}
	return "", fmt.Errorf("this test needs the program %s: %s", name, remedy)
}
