package kafkatest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/testkit/watchdog"
)

// node is one process of Apache Kafka, both broker and controller, with a directory of its own.
type node struct {
	dir      string
	flags    []string
	classes  string
	watchdog *watchdog.Dog
	// client, replication and controller are its listeners' addresses.
	client, replication, controller string
	extra                           map[string]string // the addresses of further listeners, by name
	process                         *exec.Cmd         // nil while stopped
}

func newNode(flags []string) (n *node, err error) {
	n = &node{flags: flags}
	for _, address := range []*string{&n.client, &n.replication, &n.controller} {
		if *address, err = freeAddress(); err != nil {
			return nil, err
		}
	}
	if n.dir, err = os.MkdirTemp("", "weir-kafkatest-"); err != nil {
		return nil, err
	}
	n.watchdog, err = watchdog.Start(n.dir, syscall.SIGKILL)
	return n, err
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

// format writes the node's configuration and prepares its storage. Of two equal properties the later counts.
func (n *node) format(clusterID string, properties, args []string) error {
	text := strings.Join(append(properties, "log.dirs="+n.path("data")), "\n")
	if err := os.WriteFile(n.path("server.properties"), []byte(text), 0o600); err != nil {
		return err
	}
	args = append([]string{"format", "--cluster-id", clusterID, "--config", n.path("server.properties")}, args...)
	cmd, err := java(quickStart, n.classes, "kafka.tools.StorageTool", args...)
	if err != nil {
		return err
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format Kafka's storage (it needs Java 17 or later): %w\n%s", err, out)
	}
	return nil
}

func (n *node) launch() error {
	log, err := os.Create(n.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, err := java(n.flags, n.classes, "kafka.Kafka", n.path("server.properties"))
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	n.process = cmd
	n.watchdog.Watch(cmd.Process.Pid)
	return nil
}

// awaitReady reads the log, which serves whatever security the client listener has.
func (n *node) awaitReady() error {
	var log []byte
	for deadline := time.Now().Add(startPatience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		log, _ = os.ReadFile(n.path("log"))
		if strings.Contains(string(log), "Kafka Server started") {
			return nil
		}
		if strings.Contains(string(log), "Exiting Kafka") {
			break
		}
	}
	return fmt.Errorf("the Kafka broker at %s did not start; its log ends:\n%s", n.client, log[max(len(log)-4000, 0):])
}

func (n *node) end(signal syscall.Signal) {
	if n.process == nil {
		return
	}
	_ = n.process.Process.Signal(signal) // fails only if it has exited
	_ = n.process.Wait()                 // the signal is the cause
	n.process = nil
	n.watchdog.Watch(0)
}

func removeNodes(nodes []*node) (err error) {
	for _, n := range nodes {
		n.end(syscall.SIGKILL)
		err = errors.Join(err, n.watchdog.Close())
	}
	return err
}
