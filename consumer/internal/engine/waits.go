package engine

import (
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// waits has, for each tenant of a shard, those that its row has yet to be given. They are not the
// lane's, which may be evicted before then. They are only for show, so a crash may lose them.
type waits map[string]store.Waits

// note takes the delivered messages of a call that started at sentAt.
func (w *waits) note(tenant string, items []*fifo.Item, sentAt when.Instant) {
	if *w == nil {
		*w = make(waits)
	}
	list := (*w)[tenant]
	for _, it := range items[max(len(items)-store.MaxWaits, 0):] {
		list = list.With(sentAt.Sub(when.Instant(it.Message().Received)))
	}
	(*w)[tenant] = list
}

// take returns none for the lane of a class.
func (w *waits) take(lane string) store.Waits {
	list := (*w)[lane]
	if delete(*w, lane); len(*w) == 0 {
		*w = nil // a map never shrinks
	}
	return list.Latest()
}
