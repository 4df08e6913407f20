package errand

import (
	"context"

	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

const peekBytes = 8 << 20

// Front is the first Count messages of one of a tenant's lanes.
type Front struct {
	Class string
	Count int
	index.Preview
}

// Peek answers an order with the messages of the fronts, but for those that have gone meanwhile.
func (sh *Shard) Peek(o store.Order, fronts []Front, then func(store.Answer, error)) {
	spawn(sh.ctx, sh.r, "", func(ctx context.Context) (store.Answer, error) {
		answer := store.Answer{Order: o.ID}
		for _, front := range fronts {
			if err := sh.peek(ctx, o.Tenant, front, &answer); err != nil {
				return answer, err
			}
		}
		return answer, nil
	}, then)
}

func (sh *Shard) peek(ctx context.Context, tenant string, front Front, answer *store.Answer) error {
	key := store.RunKey{Tenant: tenant, Class: front.Class, First: front.After}
	var gap []store.Run
	if front.Gap {
		pages, err := sh.r.runs(ctx, []store.RunKey{key}, front.Count)
		if err != nil {
			return err
		}
		gap = pages[0]
	}
	for _, listed := range front.List(gap, front.Count) {
		if len(answer.Messages) >= peekBytes {
			break
		}
		if listed.Message == nil {
			read, err := sh.readMessages(ctx, key.Lane(), []index.Entry{listed.Entry})
			if err != nil {
				return err
			}
			listed.Message = read[0]
		}
		if listed.Message != nil {
			whole := *listed.Message
			whole.ByReference = false
			answer.Messages, answer.Count = message.Pack(answer.Messages, &whole), answer.Count+1
		}
	}
	return nil
}
