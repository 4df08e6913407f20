package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/wait"
)

const (
	// groupType is the one whose assignments lag tools can decode.
	groupType = "consumer"
	// assignor is Weir's alone, so that Kafka refuses to mix workers with other consumers.
	assignor = "weir"
	// heartbeatEvery is also how long a rebalance can go unnoticed.
	heartbeatEvery = 500 * time.Millisecond
	heartbeatTask  = "sending heartbeats"
	// farewell bounds the last commit, and then leaving the group.
	farewell = 2 * time.Second
)

// member is one Read's membership of the group.
//
// kafka-go's ConsumerGroup cannot take its place. TestKafkaGoConsumerGroupBreaksPromises shows on
// Apache Kafka that it creates a missing source topic, and that a closed connection costs it its seat.
type member struct {
	*source
	seat seat
}

// assignment is a member's share of one generation.
type assignment struct {
	partitions []partition
	// watched are the topics whose change calls for a new generation, and layout is how they stood.
	watched []string
	layout  layout
}

// join takes a seat in the next generation.
func (m *member) join(ctx context.Context) (assignment, error) {
	joined, err := m.enter(ctx)
	if err != nil {
		return assignment{}, err
	}
	// Only the leader is told the members. It watches all their topics, since only its return
	// to the group is sure to start a rebalance.
	subscriptions, a := map[string][]string{}, assignment{watched: slices.Clone(m.topics)}
	for _, other := range joined.Members {
		var s consumer.Subscription
		if err := protocol.Unmarshal(other.Metadata, 0, &s); err != nil {
			return assignment{}, fmt.Errorf("read a member's subscription: %w", err)
		}
		subscriptions[other.MemberID], a.watched = s.Topics, append(a.watched, s.Topics...)
	}
	a.watched = slices.Compact(slices.Sorted(slices.Values(a.watched)))
	if a.layout, err = m.cluster.describe(ctx, 0, a.watched...); err != nil {
		return assignment{}, err
	}
	a.partitions, err = m.sync(ctx, share(a.layout.partitions(), subscriptions))
	return a, err
}

func (m *member) enter(ctx context.Context) (*joingroup.Response, error) {
	subscription, err := protocol.Marshal(0, consumer.Subscription{Topics: m.topics})
	if err != nil {
		return nil, err
	}
	for tries := 0; ; tries++ {
		res, err := ask(ctx, m.group, m.session, &joingroup.Request{
			GroupID: m.group.name, MemberID: m.seat.member, ProtocolType: groupType,
			SessionTimeoutMS: kafkawire.Millis(m.session), RebalanceTimeoutMS: kafkawire.Millis(m.session),
			Protocols: []joingroup.RequestProtocol{{Name: assignor, Metadata: subscription}},
		}, func(res *joingroup.Response) int16 { return res.ErrorCode })
		switch {
		case err == nil:
			m.seat = seat{res.MemberID, res.GenerationID}
			return res, nil
		case errors.Is(err, kafka.MemberIDRequired) && res != nil && tries < 2:
			m.seat.member = res.MemberID
		case errors.Is(err, kafka.UnknownMemberId) && tries < 2:
			m.seat.member = ""
		default:
			return nil, err
		}
	}
}

// share gives each partition to the subscriber that has the fewest so far.
func share(partitions []partition, subscriptions map[string][]string) map[string][]partition {
	members := slices.Sorted(maps.Keys(subscriptions))
	shares := map[string][]partition{}
	for _, id := range members {
		shares[id] = nil
	}
	for _, p := range partitions {
		subscribers := slices.DeleteFunc(slices.Clone(members), func(id string) bool {
			return !slices.Contains(subscriptions[id], p.Topic)
		})
		if len(subscribers) > 0 {
			id := slices.MinFunc(subscribers, func(a, b string) int { return cmp.Compare(len(shares[a]), len(shares[b])) })
			shares[id] = append(shares[id], p)
		}
	}
	return shares
}

// sync hands in the leader's shares, and returns this member's.
func (m *member) sync(ctx context.Context, shares map[string][]partition) ([]partition, error) {
	req := &syncgroup.Request{
		GroupID: m.group.name, GenerationID: m.seat.generation, MemberID: m.seat.member,
		ProtocolType: groupType, ProtocolName: assignor,
	}
	for id, partitions := range shares {
		encoded, err := encodeShare(partitions)
		if err != nil {
			return nil, err
		}
		req.Assignments = append(req.Assignments, syncgroup.RequestAssignment{MemberID: id, Assignment: encoded})
	}
	res, err := ask(ctx, m.group, m.session, req, func(res *syncgroup.Response) int16 { return res.ErrorCode })
	if err != nil || len(res.Assignments) == 0 {
		return nil, err
	}
	var mine consumer.Assignment
	if err := protocol.Unmarshal(res.Assignments, 0, &mine); err != nil {
		return nil, fmt.Errorf("read the assignment: %w", err)
	}
	var partitions []partition
	for _, t := range mine.AssignedPartitions {
		for _, index := range t.Partitions {
			partitions = append(partitions, partition{Topic: t.Topic, Index: index})
		}
	}
	return partitions, nil
}

func encodeShare(partitions []partition) ([]byte, error) {
	var a consumer.Assignment
	for topic, some := range byTopic(partitions) {
		t := consumer.TopicPartition{Topic: topic}
		for _, p := range some {
			t.Partitions = append(t.Partitions, p.Index)
		}
		a.AssignedPartitions = append(a.AssignedPartitions, t)
	}
	return protocol.Marshal(0, a)
}

// keepSeat sends heartbeats until the coordinator says that the generation is over.
//
// Silence does not end it, since a coordinator's successor keeps every seat. If the seat is gone
// after all, two workers read a partition for a while, and the shards drop the repeats.
func (m *member) keepSeat(ctx context.Context) error {
	defer m.stalls.note(heartbeatTask, nil)
	req := &heartbeat.Request{GroupID: m.group.name, GenerationID: m.seat.generation, MemberID: m.seat.member}
	for wait.For(ctx, heartbeatEvery) {
		// A silent connection must leave time to try another within the session.
		attempt, cancel := context.WithTimeout(ctx, m.session/3)
		_, err := ask(attempt, m.group, 0, req, func(res *heartbeat.Response) int16 { return res.ErrorCode })
		cancel()
		if unseated(err) {
			return err
		}
		m.stalls.note(heartbeatTask, err)
	}
	return ctx.Err()
}

// leave frees the partitions at once. If it fails, the session's end does.
func (m *member) leave(ctx context.Context) {
	if m.seat.member == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	req := &leavegroup.Request{GroupID: m.group.name, MemberID: m.seat.member}
	_, err := retry(ctx, movedOn, func() (*leavegroup.Response, error) {
		return ask(ctx, m.group, 0, req, func(res *leavegroup.Response) int16 { return res.ErrorCode })
	})
	if err != nil && !unseated(err) {
		m.log.Warn("could not leave the group; its partitions wait for the session to end", "error", err)
	}
}
