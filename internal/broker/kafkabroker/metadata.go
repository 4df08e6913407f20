package kafkabroker

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// topicIDVersion is the first version of Metadata with topic ids (Kafka 2.8). kafka-go stops short of it.
const topicIDVersion = 10

// noTopicID stands for the id of every topic on brokers that have none.
const noTopicID = 1

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprintf("%s/%d", p.topic, p.index) }

// leader is a broker's id and its epoch as a partition's leader. Either is -1 if unknown.
type leader struct{ id, epoch int32 }

type topicInfo struct {
	// id is positive, and changes when the topic is recreated.
	id       int64
	replicas int
	leaders  map[int32]leader
}

// layout holds the topics that exist, by name.
type layout map[string]topicInfo

func (l layout) leaderOf(p partition) leader {
	if lead, ok := l[p.topic].leaders[p.index]; ok {
		return lead
	}
	return leader{-1, -1}
}

// partitions lists every partition, in order.
func (l layout) partitions() []partition {
	var names []string
	for name := range l {
		names = append(names, name)
	}
	slices.Sort(names)
	var all []partition
	for _, name := range names {
		for i := range len(l[name].leaders) {
			all = append(all, partition{name, int32(i)})
		}
	}
	return all
}

func (l layout) add(name string, code int16, info topicInfo) error {
	switch kafka.Error(code) {
	case 0:
		l[name] = info
	case kafka.UnknownTopicOrPartition:
	default:
		return fmt.Errorf("topic %q: %w", name, kafka.Error(code))
	}
	return nil
}

// describe asks a broker about the topics, never a cache, and creates none.
func (c *cluster) describe(ctx context.Context, topics ...string) (layout, error) {
	return retry(ctx, passing, func() (layout, error) { return c.describeOnce(ctx, topics) })
}

func (c *cluster) describeOnce(ctx context.Context, topics []string) (layout, error) {
	return converse(ctx, c, protocol.Metadata, anyBroker, 0, func(conn io.ReadWriter, version int16) (layout, error) {
		offer, err := roundTrip[*apiversions.Response](conn, 0, &apiversions.Request{})
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(offer.ApiKeys, func(k apiversions.ApiKeyResponse) bool {
			return k.ApiKey == int16(protocol.Metadata) && k.MaxVersion >= topicIDVersion
		}) {
			return describeWithoutIDs(conn, version, topics)
		}
		if _, err := conn.Write(metadataRequest(topics)); err != nil {
			return nil, err
		}
		body, err := readResponse(conn)
		if err != nil {
			return nil, err
		}
		return parseMetadata(body)
	})
}

func describeWithoutIDs(conn io.ReadWriter, version int16, topics []string) (layout, error) {
	res, err := roundTrip[*metadata.Response](conn, version, &metadata.Request{TopicNames: topics})
	if err != nil {
		return nil, err
	}
	found := layout{}
	for _, t := range res.Topics {
		info := topicInfo{id: noTopicID, leaders: map[int32]leader{}}
		for _, p := range t.Partitions {
			info.leaders[p.PartitionIndex] = leader{p.LeaderID, -1}
			info.replicas = len(p.ReplicaNodes)
		}
		if err := found.add(t.Name, t.ErrorCode, info); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// metadataRequest encodes a whole request in topicIDVersion.
func metadataRequest(topics []string) []byte {
	be := binary.BigEndian
	b := be.AppendUint16(make([]byte, 4), uint16(protocol.Metadata))
	b = be.AppendUint32(be.AppendUint16(b, topicIDVersion), correlationID)
	b = append(be.AppendUint16(b, uint16(len(clientID))), clientID...)
	b = binary.AppendUvarint(append(b, 0), uint64(len(topics)+1))
	for _, name := range topics {
		b = append(b, make([]byte, 16)...) // no id: look it up by name
		b = append(binary.AppendUvarint(b, uint64(len(name)+1)), name...)
		b = append(b, 0)
	}
	b = append(b, 0, 0, 0, 0) // no auto-creation, no operations of cluster or topics, no tags
	be.PutUint32(b, uint32(len(b)-4))
	return b
}

func parseMetadata(body []byte) (layout, error) {
	c := &cursor{rest: body}
	c.skipTags()
	c.int32() // throttle time
	for range c.compactCount() {
		_, _, _, _ = c.int32(), c.compactBytes(), c.int32(), c.compactBytes() // a broker's id, host, port and rack
		c.skipTags()
	}
	_, _ = c.compactBytes(), c.int32() // cluster id, controller
	found := layout{}
	for range c.compactCount() {
		code, name := c.int16(), string(c.compactBytes())
		if err := found.add(name, code, parseTopic(c)); err != nil {
			return nil, err
		}
	}
	return found, c.err
}

func parseTopic(c *cursor) topicInfo {
	high, low := c.fixed(8), c.fixed(8)
	info := topicInfo{id: max(int64((high^low)>>1), noTopicID), leaders: map[int32]leader{}}
	c.take(1) // internal
	for range c.compactCount() {
		c.int16() // a partition's error shows as its leader being -1
		index := c.int32()
		info.leaders[index] = leader{c.int32(), c.int32()}
		replicas := c.compactCount()
		c.take(4 * int64(replicas))
		c.take(4 * int64(c.compactCount())) // in sync
		c.take(4 * int64(c.compactCount())) // offline
		c.skipTags()
		// A partition that is being moved has extra replicas.
		if info.replicas == 0 || replicas < info.replicas {
			info.replicas = replicas
		}
	}
	c.int32() // authorized operations
	c.skipTags()
	return info
}
