package kafkabroker

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// commitPrefix begins a commit's metadata. The topic's id follows in hexadecimal, and then a slash and the era unless that is 0.
const commitPrefix = "weir1:"

// bookmark is how far the group has read a partition.
type bookmark struct {
	position
	// era counts the truncations that readers have met. Messages of different eras are never repeats of each other.
	era int
}

type bookmarks map[partition]bookmark

func commitMetadata(topicID int64, era int) string {
	text := commitPrefix + strconv.FormatInt(topicID, 16)
	if era > 0 {
		text += "/" + strconv.Itoa(era)
	}
	return text
}

// readMetadata returns false if the commit is from an earlier topic of the same name. Another program's commit counts.
func readMetadata(metadata string, topicID int64) (era int, sameTopic bool) {
	text, ours := strings.CutPrefix(metadata, commitPrefix)
	hex, eraText, _ := strings.Cut(text, "/")
	then, err := strconv.ParseInt(hex, 16, 64)
	if !ours || err != nil {
		return 0, true
	}
	era, _ = strconv.Atoi(eraText) // none is 0
	return era, then == topicID || then == kafkawire.NoTopicID || topicID == kafkawire.NoTopicID
}

// committed returns the group's bookmarks in those topics.
func (g *group) committed(ctx context.Context, topics layout) (bookmarks, error) {
	req := &offsetfetch.Request{GroupID: g.name, Topics: []offsetfetch.RequestTopic{}}
	for name, info := range topics {
		t := offsetfetch.RequestTopic{Name: name}
		for index := range info.Leaders {
			t.PartitionIndexes = append(t.PartitionIndexes, int32(index))
		}
		req.Topics = append(req.Topics, t)
	}
	res, err := g.fetchOffsets(ctx, req)
	if err != nil {
		return nil, err
	}
	found := bookmarks{}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if era, same := readMetadata(p.Metadata, topics[t.Name].ID); same && p.CommittedOffset >= 0 {
				found[partition{Topic: t.Name, Index: p.PartitionIndex}] = bookmark{position{p.CommittedOffset, p.ComittedLeaderEpoch}, era}
			}
		}
	}
	return found, nil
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
	res, err := retry(ctx, kafkawire.Passing, func() (*offsetfetch.Response, error) {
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
func (g *group) commit(ctx context.Context, as seat, topics layout, next bookmarks) error {
	changed := map[string][]offsetcommit.RequestPartition{}
	for p, mark := range next {
		changed[p.Topic] = append(changed[p.Topic], offsetcommit.RequestPartition{
			PartitionIndex: p.Index, CommittedOffset: mark.offset, CommittedLeaderEpoch: mark.epoch,
			CommittedMetadata: commitMetadata(topics[p.Topic].ID, mark.era),
		})
	}
	req := &offsetcommit.Request{GroupID: g.name, GenerationID: as.generation, MemberID: as.member, RetentionTimeMs: -1}
	for name, partitions := range changed {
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
	marks := bookmarks{}
	for p, offset := range next {
		marks[p] = bookmark{position: unchecked(offset)}
	}
	return persist(ctx, kafkawire.Passing, func() error { return g.commit(ctx, noSeat, topics, marks) })
}
