package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/deletegroups"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
)

// commitPrefix begins a commit's metadata. The topic's id follows, in hexadecimal.
const commitPrefix = "weir1:"

// group talks to the consumer group's coordinator.
type group struct {
	cluster     *cluster
	name        string
	coordinator atomic.Pointer[int32]
}

// seat is a member's place in one generation of the group.
type seat struct {
	member     string
	generation int32
}

// noSeat commits for a group that has no members.
var noSeat = seat{generation: -1}

// ask sends one request to the coordinator. code picks the error out of the response, which is returned with it.
func ask[R protocol.Message](ctx context.Context, g *group, wait time.Duration, req protocol.Message, code func(R) int16) (res R, err error) {
	id := g.coordinator.Load()
	if id == nil {
		found, err := call[*findcoordinator.Response](ctx, g.cluster, anyBroker, 0, &findcoordinator.Request{Key: g.name})
		if err == nil {
			err = codeError(found.ErrorCode)
		}
		if err != nil {
			return res, fmt.Errorf("find the coordinator of group %q: %w", g.name, err)
		}
		id = &found.NodeID
		g.coordinator.Store(id)
	}
	if res, err = call[R](ctx, g.cluster, toBroker(*id), wait, req); err == nil {
		err = codeError(code(res))
	}
	if err == nil {
		return res, nil
	}
	if !unseated(err) {
		g.coordinator.Store(nil)
	}
	return res, fmt.Errorf("%s in group %q: %w", req.ApiKey(), g.name, err)
}

// unseated reports whether the group has moved on from the seat that a request named.
func unseated(err error) bool {
	return isAny(err, kafka.RebalanceInProgress, kafka.IllegalGeneration, kafka.UnknownMemberId, kafka.MemberIDRequired)
}

// movedOn reports whether the coordinator may well answer at once on another connection.
func movedOn(err error) bool { return hungUp(err) || errors.Is(err, kafka.NotCoordinatorForGroup) }

// committed returns the group's offsets in those topics, without any from an earlier topic of the same name.
func (g *group) committed(ctx context.Context, topics layout) (offsets, error) {
	req := &offsetfetch.Request{GroupID: g.name, Topics: []offsetfetch.RequestTopic{}}
	for name, info := range topics {
		t := offsetfetch.RequestTopic{Name: name}
		for index := range info.leaders {
			t.PartitionIndexes = append(t.PartitionIndexes, index)
		}
		req.Topics = append(req.Topics, t)
	}
	res, err := g.fetchOffsets(ctx, req)
	if err != nil {
		return nil, err
	}
	found := offsets{}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if p.CommittedOffset >= 0 && !otherTopic(p.Metadata, topics[t.Name].id) {
				found[partition{t.Name, p.PartitionIndex}] = p.CommittedOffset
			}
		}
	}
	return found, nil
}

func otherTopic(metadata string, id int64) bool {
	hex, ours := strings.CutPrefix(metadata, commitPrefix)
	then, err := strconv.ParseInt(hex, 16, 64)
	return ours && err == nil && then != id && then != noTopicID && id != noTopicID
}

// isNew reports whether the group has no offset in any topic.
func (g *group) isNew(ctx context.Context) (bool, error) {
	res, err := g.fetchOffsets(ctx, &offsetfetch.Request{GroupID: g.name})
	if err != nil {
		return false, err
	}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if p.CommittedOffset >= 0 {
				return false, nil
			}
		}
	}
	return true, nil
}

func (g *group) fetchOffsets(ctx context.Context, req *offsetfetch.Request) (*offsetfetch.Response, error) {
	res, err := retry(ctx, passing, func() (*offsetfetch.Response, error) {
		return ask(ctx, g, 0, req, func(res *offsetfetch.Response) int16 {
			for _, t := range res.Topics {
				for _, p := range t.Partitions {
					if p.ErrorCode != 0 {
						return p.ErrorCode
					}
				}
			}
			return res.ErrorCode
		})
	})
	if errors.Is(err, kafka.GroupIdNotFound) {
		return &offsetfetch.Response{}, nil
	}
	return res, err
}

// commit stores the next offset to read of each partition. It tries once.
func (g *group) commit(ctx context.Context, as seat, topics layout, next offsets) error {
	byTopic := map[string][]offsetcommit.RequestPartition{}
	for p, offset := range next {
		byTopic[p.topic] = append(byTopic[p.topic], offsetcommit.RequestPartition{
			PartitionIndex: p.index, CommittedOffset: offset, CommittedLeaderEpoch: -1,
			CommittedMetadata: commitPrefix + strconv.FormatInt(topics[p.topic].id, 16),
		})
	}
	req := &offsetcommit.Request{GroupID: g.name, GenerationID: as.generation, MemberID: as.member, RetentionTimeMs: -1}
	for name, partitions := range byTopic {
		req.Topics = append(req.Topics, offsetcommit.RequestTopic{Name: name, Partitions: partitions})
	}
	_, err := ask(ctx, g, 0, req, func(res *offsetcommit.Response) int16 {
		for _, t := range res.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					return p.ErrorCode
				}
			}
		}
		return 0
	})
	return err
}

// reset commits from outside the group, which Kafka allows only while it has no members.
func (g *group) reset(ctx context.Context, topics layout, next offsets) error {
	_, err := retry(ctx, passing, func() (struct{}, error) { return struct{}{}, g.commit(ctx, noSeat, topics, next) })
	return err
}

func (g *group) delete(ctx context.Context) error {
	_, err := retry(ctx, passing, func() (*deletegroups.Response, error) {
		return ask(ctx, g, 0, &deletegroups.Request{GroupIDs: []string{g.name}}, func(res *deletegroups.Response) int16 {
			if len(res.Responses) != 1 {
				return int16(kafka.Unknown)
			}
			return res.Responses[0].ErrorCode
		})
	})
	switch {
	case errors.Is(err, kafka.GroupIdNotFound):
		return nil
	case errors.Is(err, kafka.NonEmptyGroup):
		return g.inUse(err)
	}
	return err
}

func (g *group) inUse(err error) error {
	return fmt.Errorf("group %q has members: stop every worker, and wait out WEIR_LEASE_TTL if one crashed: %w", g.name, err)
}
