package natsbroker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/wait"
)

// catchUp is how long a replica that is behind gets before the next question.
const catchUp = 10 * time.Millisecond

// tail is a subject's records from some offset on.
type tail struct {
	// records is exactly zero, or else one replica's count.
	records int64
	first   stored
}

// seek finds the subject's tail from the offset that from picks. A replica that is behind cannot
// make it miss a record.
//
// The leader could be asked for the record outright, but it answers in base64. An answer that this
// takes past max_payload closes a leaf node's link, for all its clients. So the leader says only how
// far the stream goes, and a replica that has come that far says the rest.
func (s *logStream) seek(ctx context.Context, subject string, from func(*jetstream.StreamInfo) int64) (tail, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		info, err := s.leaderInfo(ctx, subject)
		if err != nil {
			return tail{}, err
		}
		offset, last := from(info), int64(info.State.LastSeq)
		if info.State.Subjects[subject] == 0 || offset > last {
			return tail{}, nil
		}
		next, err := s.askReplica(ctx, fmt.Sprintf(`{"seq":%d,"next_by_subj":%q,"batch":1}`, offset, subject))
		if err != nil || next.records > 0 {
			return next.tail, err
		}
		// Only this form of the question makes a replica say how far it has come.
		newest, err := s.askReplica(ctx, fmt.Sprintf(`{"seq":%d,"multi_last":[%q]}`, offset, subject))
		if err != nil || newest.records == 0 && newest.upTo >= last {
			return tail{}, err
		}
		if !wait.For(ctx, catchUp) {
			return tail{}, fmt.Errorf("wait for a replica to catch up: %w", ctx.Err())
		}
	}
}

// leaderInfo has the count of the subject's records.
func (s *logStream) leaderInfo(ctx context.Context, subject string) (*jetstream.StreamInfo, error) {
	msg, err := s.conn.RequestWithContext(ctx, s.api+"STREAM.INFO."+s.name, fmt.Appendf(nil, `{"subjects_filter":%q}`, subject))
	if err == nil {
		_, err = parseAnswer(msg)
	}
	if err != nil {
		return nil, err
	}
	var info jetstream.StreamInfo
	if err := json.Unmarshal(msg.Data, &info); err != nil {
		return nil, fmt.Errorf("read the server's answer: %w", err)
	}
	if info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.Leader == "") {
		return nil, errors.New("it has no leader")
	}
	return &info, nil
}

type replicaAnswer struct {
	tail
	// upTo is the replica's last offset, or 0 if it did not say.
	upTo int64
}

// askReplica sends a batch request for at most one record. A mirror's answer counts as none,
// since a mirror may lack records that the stream has.
func (s *logStream) askReplica(ctx context.Context, request string) (a replicaAnswer, err error) {
	mirror := false
	err = s.run(ctx, pipeline{
		requests: 1, window: 1, extraReplies: 1,
		request: func(int) *nats.Msg { return &nats.Msg{Subject: s.directGet(), Data: []byte(request)} },
		reply: func(_ int, msg *nats.Msg) (bool, error) {
			if record, ok := parseStored(msg); ok {
				a.tail, mirror = tail{records: 1, first: record}, serverHeader(msg.Header, jetstream.StreamHeader) != s.name
				return false, nil
			}
			more, _ := strconv.ParseInt(msg.Header.Get("Nats-Num-Pending"), 10, 64) // An error report has neither.
			a.upTo, _ = strconv.ParseInt(msg.Header.Get("Nats-UpTo-Sequence"), 10, 64)
			if a.records > 0 {
				a.records += more
			}
			return true, nil
		},
	})
	if mirror {
		return replicaAnswer{}, err
	}
	return a, err
}
