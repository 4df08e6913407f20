package metrics

import (
	"time"

	"github.com/weir/weir/internal/store"
)

// stuckShards follows each shard from one reading to the next. A shard is stuck while its inbox
// cursor stands still and it has no live owner or has unread records. Its tenants' limits cannot
// cause that, since a message that has to wait is read all the same.
type stuckShards []stuckShard

type stuckShard struct {
	log, offset int64
	// since is zero while the shard is not stuck.
	since time.Time
}

// observe returns how long each shard has been seen stuck.
func (s *stuckShards) observe(view store.View, live map[store.WorkerID]bool, lag *store.Lag) []time.Duration {
	if len(*s) != len(view.Shards) {
		*s = make(stuckShards, len(view.Shards))
	}
	stuck := make([]time.Duration, len(view.Shards))
	for number, row := range view.Shards {
		var inbox store.InboxLag
		if lag != nil && number < len(lag.Inbox) {
			inbox = lag.Inbox[number]
		}
		stuck[number] = (*s)[number].observe(view.Now, row, live[row.Owner], inbox)
	}
	return stuck
}

func (s *stuckShard) observe(now time.Time, row store.ShardRow, owned bool, inbox store.InboxLag) time.Duration {
	if owned && inbox.Records == 0 {
		*s = stuckShard{}
		return 0
	}
	if s.since.IsZero() || s.log != row.InboxLog || s.offset != row.InboxOffset {
		*s = stuckShard{log: row.InboxLog, offset: row.InboxOffset, since: now}
	}
	still := max(now.Sub(s.since), 0)
	if !owned {
		return still
	}
	// The cursor may have stood still for want of messages, until a moment ago.
	return min(still, time.Duration(inbox.OldestSeconds*float64(time.Second)))
}
