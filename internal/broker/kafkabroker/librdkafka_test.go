package kafkabroker

import (
	"bufio"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/config/settings"
)

// startMock runs librdkafka's mock cluster inside a kcat that waits for input, and returns its address.
func startMock(t *testing.T) string {
	if _, err := exec.LookPath("kcat"); err != nil {
		t.Fatal("this test needs kcat: apt-get install kcat, or brew install kcat")
	}
	// kcat insists on a broker, which the mock replaces.
	unused, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unused.Close() })
	cmd := exec.CommandContext(t.Context(), "kcat", "-P", "-t", "keep", "-b", unused.Addr().String(), "-X", "test.mock.num.brokers=1")
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	address := regexp.MustCompile(`replaced with (127\.0\.0\.1:\d+)`)
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if match := address.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return match[1]
		}
	}
	t.Fatal("kcat did not start its mock cluster")
	return ""
}

// The mock has no CreateTopics, DescribeConfigs or DeleteRecords, and garbles ListOffsets for
// several partitions, so this goes without Open, Trim and Lag.
func TestAgainstLibrdkafka(t *testing.T) {
	t.Parallel()
	address := startMock(t)
	r := &rig{t: t}
	kcat := func(input string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), "kcat", append([]string{"-b", address}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		r.must(err)
		return string(out)
	}
	var want []string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		want = append(want, strings.Repeat(codec, 100))
		kcat(want[len(want)-1]+"\n", "-P", "-t", "orders", "-p", "0", "-z", codec)
	}
	b, err := newBroker(Config{Kafka: settings.Kafka{Brokers: []string{address}, Topics: []string{"orders"}}, Pool: "default", Shards: 4})
	r.must(err)
	t.Cleanup(b.Close)
	b.setRoom(chunkBytes)

	wantBodies(t, brokertest.Read(t, b), want...)
	topics, err := b.source.describe(t.Context())
	r.must(err)
	brokertest.Eventually(t, "the offset is committed", func() bool {
		committed, err := b.source.group.committed(t.Context(), topics)
		return err == nil && committed[partition{"orders", 0}] == 5
	})

	r.must(b.Inbox().Append(t.Context(), 2, []byte("packed")))
	if got := brokertest.Follow(t, b, 2, broker.Position{}).Take(1)[0]; string(got.Record) != "packed" {
		t.Errorf("inbox record is %q", got.Record)
	}
	r.wantDeferred(b, r.deferOne(b, "hello"), "hello")
	if got := kcat("", "-C", "-t", "weir-default-delay", "-e", "-q", "-f", `%k %s\n`); got != "acme hello\n" {
		t.Errorf("kcat reads %q from the delay topic", got)
	}
}
