package sinks

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// rememberFor bounds the memory for messages that are never offered again, such as purged ones.
const rememberFor = time.Hour

// unreported holds the messages that Kafka has or may have, although SendBatch did not count them
// as delivered: their answer was lost, or an earlier message failed on another partition.
// The worker offers them again, and they must not be stored twice.
type unreported struct {
	mu   sync.Mutex
	byID map[string]earlierWrite
	tidy time.Time
}

type earlierWrite struct {
	doubt *kafkawire.Doubt // nil if it is certainly stored
	at    time.Time
}

func (u *unreported) remember(messages []Message, doubt *kafkawire.Doubt) {
	if len(messages) == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	now := time.Now()
	if u.byID == nil {
		u.byID = map[string]earlierWrite{}
	}
	if now.After(u.tidy) {
		u.tidy = now.Add(time.Minute)
		maps.DeleteFunc(u.byID, func(_ string, w earlierWrite) bool { return now.Sub(w.at) > rememberFor })
	}
	for i := range messages {
		if id := messages[i].ID; id != "" {
			u.byID[id] = earlierWrite{doubt, now}
		}
	}
}

func (u *unreported) forget(messages []Message) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i := 0; i < len(messages) && len(u.byID) > 0; i++ {
		delete(u.byID, messages[i].ID)
	}
}

// settle returns how many leading messages of one partition are stored already.
func (u *unreported) settle(ctx context.Context, messages []Message) (int, error) {
	for i := range messages {
		u.mu.Lock()
		w, stored := u.byID[messages[i].ID]
		u.mu.Unlock()
		var err error
		if w.doubt != nil {
			stored, err = w.doubt.Settle(ctx)
		}
		if !stored {
			return i, err
		}
	}
	return len(messages), nil
}
