package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/kafkawire"
)

const (
	// maxRest is the longest that a partition rests after an error.
	maxRest = 2 * time.Second
	// replicaFor is how long a replica in the reader's rack is used before the leader is asked
	// again. The leader names only replicas that are in sync.
	replicaFor = 10 * time.Second
)

// jump says why reading goes on from another offset.
type jump int

const (
	deleted   jump = iota + 1 // the partition starts after the offset
	pastEnd                   // it ends before the offset, and is read again from its start
	truncated                 // it has lost records that were read, and uses their offsets again
)

// step is a chunk and the offset to read it from, or a jump from that offset to the chunk's next.
type step struct {
	chunk
	from int64
	jump jump
}

// feed is one followed partition. The fetcher's lock guards it.
type feed struct {
	partition
	topicID int64
	queue   chan step
	end     context.CancelCauseFunc

	at           position
	queued, held int
	poll         *poll // the one in flight that has it
	leader       kafkawire.Leader
	// replica is fetched from until replicaUntil. After it has failed, the leader is until leaderUntil.
	replica                   int32
	replicaUntil, leaderUntil time.Time
	// served is when it last got records or an error.
	served, failingSince, retryAt time.Time
}

func (fd *feed) task() string { return fmt.Sprintf("reading %q", fd.partition) }

func (fd *feed) ready(now time.Time) bool {
	return fd.poll == nil && fd.queued < queueDepth && !now.Before(fd.retryAt)
}

// route returns the address to fetch from, which is empty while there is no leader.
func (fd *feed) route(c cluster, now time.Time) string {
	if leader := c.Last(fd.Topic).Leader(fd.Index); leader != fd.leader {
		fd.leader, fd.replica, fd.retryAt = leader, -1, time.Time{}
	}
	if fd.poll == nil && now.After(fd.replicaUntil) {
		fd.replica = -1
	}
	if address := c.Address(fd.replica); address != "" {
		return address
	}
	return fd.leader.Address
}

// take moves the feed on by a poll's answer, and returns the step that its handler has to see, if any.
func (fd *feed) take(ch chunk, p *poll) (s step, ok bool) {
	now, from := time.Now(), fd.at.offset
	held, surveyed := p.extents[fd.partition]
	switch {
	case (ch.err != nil || ch.diverged != nil) && p.address != fd.leader.Address:
		// A replica may merely be behind. Only the leader's word counts.
		fd.replica, fd.leaderUntil = -1, now.Add(replicaFor)
	case ch.diverged != nil:
		s, ok = step{chunk{next: position{min(ch.diverged.offset, from), ch.diverged.epoch}}, from, truncated}, true
	case surveyed && from < held.start:
		s, ok = step{chunk{next: unchecked(held.start)}, from, deleted}, true
	case surveyed && from > held.end:
		s, ok = step{chunk{next: unchecked(held.start)}, from, pastEnd}, true
	case ch.err != nil:
		if surveyed {
			fd.at.epoch = -1 // the offset is in range, so it is the epoch that the leader does not know
		}
		if fd.failingSince.IsZero() {
			fd.failingSince = now
		}
		fd.served, fd.retryAt = now, now.Add(min(kafkawire.RetryPause+now.Sub(fd.failingSince)/8, maxRest))
		return step{}, false
	case ch.next.offset > from:
		s, ok = step{chunk: ch, from: from}, true
	case ch.replica >= 0:
		fd.replica, fd.replicaUntil = ch.replica, now.Add(replicaFor)
	}
	if fd.failingSince = (time.Time{}); ok {
		fd.at, fd.served = s.next, now
	}
	return s, ok
}

func isOutOfRange(err error) bool { return errors.Is(err, kafka.OffsetOutOfRange) }
