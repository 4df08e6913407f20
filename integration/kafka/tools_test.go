package kafka

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func javaProducerFeedsAndLagToolReads(t *testing.T, c *cluster) {
	const partitions, committed = 3, 60
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	p := c.newPool(c.Topic(partitions))
	p.Start(1)
	output(t, kafkatest.Tool(t, "testdata/Feed.java", append([]string{c.Brokers()[0], p.source}, codecs...)...))
	for _, codec := range codecs {
		p.AwaitAccepted(codec, committed)
	}
	p.awaitCommitted()

	used := map[uint8]bool{}
	for _, r := range c.Consume(p.source, len(codecs)*committed) {
		used[r.Attrs.CompressionType()] = r.Attrs.IsTransactional()
	}
	for number, codec := range codecs {
		rig.Check(t, rig.Want(used[uint8(number)], "the source has no transaction in %s", codec))
	}
	lag, members := p.askLagTool(partitions)
	rig.Check(t, rig.Want(lag == 0 && members == 1, "the tool shows a lag of %d and %d members, want 0 and 1", lag, members))

	p.Stop()
	for _, codec := range codecs {
		var got, want []string
		for _, r := range p.Receiver.Requests(codec) {
			got = append(got, r.ID)
		}
		for i := range committed {
			want = append(want, strconv.Itoa(i+1))
		}
		rig.Check(t, rig.Want(slices.Equal(got, want), "in %s came %v", codec, got))
	}
	p.Dump("acme", 25)
	lag, members = p.askLagTool(partitions)
	rig.Check(t, rig.Want(lag == 25 && members == 0, "the tool shows a lag of %d and %d members, want 25 and 0", lag, members))
}

// askLagTool runs kafka-consumer-groups --describe, which must show each partition of the source.
func (p *pool) askLagTool(partitions int) (lag, members int) {
	t := p.c.t
	table := output(t, kafkatest.Tool(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
		"--bootstrap-server", p.c.Brokers()[0], "--describe", "--group", p.group, "--timeout", "60000"))
	rows, ids := 0, map[string]bool{}
	for line := range strings.Lines(table) {
		// GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID
		if cells := strings.Fields(line); len(cells) == 9 && cells[0] == p.group {
			n, err := strconv.Atoi(cells[5])
			rig.Must(t, rig.Want(err == nil && cells[1] == p.source, "the tool shows:\n%s", table))
			rows, lag, ids[cells[6]] = rows+1, lag+n, true
		}
	}
	rig.Must(t, rig.Want(rows == partitions, "the tool shows:\n%s", table))
	delete(ids, "-")
	return lag, len(ids)
}
