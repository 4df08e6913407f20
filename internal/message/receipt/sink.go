package receipt

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/message/delivery"
)

// tenantsAtOnce bounds the calls of the sink. A sink joins concurrent calls into few writes.
const tenantsAtOnce = 256

var jsonContent = []delivery.Header{{Name: "Content-Type", Value: []byte("application/json")}}

// SinkWriter is a Writer that gives each receipt to a sink, as a message of its tenant. That
// message's ID and idempotency key are the receipt's ID, so a sink that drops duplicates drops a
// receipt that is offered again.
type SinkWriter struct {
	Sink delivery.BatchSink
	// Keyed makes the idempotency key of the message that a receipt is about the receipt's Key, to
	// find it by. It does not suit a sink that partitions by key: a tenant's order would be lost.
	Keyed bool
}

// Write goes on with the other tenants when one fails. A receipt that the sink rejects is cut
// until the sink takes it, since all sending would otherwise wait for it.
func (w SinkWriter) Write(ctx context.Context, receipts []Receipt) ([]Receipt, error) {
	places := map[string][]int{}
	for i := range receipts {
		tenant := receipts[i].Message.Tenant
		places[tenant] = append(places[tenant], i)
	}
	stored := make([]bool, len(receipts))
	var calls errgroup.Group
	calls.SetLimit(tenantsAtOnce)
	for _, own := range places {
		calls.Go(func() error {
			n, err := w.writeTenant(ctx, receipts, own)
			for _, i := range own[:n] {
				stored[i] = true
			}
			return err
		})
	}
	err := calls.Wait()
	var rest []Receipt
	for i := range receipts {
		if !stored[i] {
			rest = append(rest, receipts[i])
		}
	}
	return rest, err
}

// writeTenant stores the receipts at those places, and returns how many of the first it stored.
func (w SinkWriter) writeTenant(ctx context.Context, receipts []Receipt, places []int) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	batch := make([]delivery.Message, len(places))
	for i, place := range places {
		batch[i] = w.message(&receipts[place])
	}
	for stored := 0; stored < len(batch); {
		n, err := w.Sink.SendBatch(ctx, batch[stored:])
		if stored += n; isRejection(err) {
			if err = w.writeCut(ctx, receipts[places[stored]], err); err == nil {
				stored++
			}
		}
		if err != nil {
			return stored, err
		}
	}
	return len(batch), nil
}

// writeCut offers ever less of a receipt that was rejected with err.
func (w SinkWriter) writeCut(ctx context.Context, r Receipt, err error) error {
	for isRejection(err) {
		if !r.shrink() {
			return fmt.Errorf("a receipt of tenant %q is rejected even without a body: %w", r.Message.Tenant, err)
		}
		err = w.Sink.Send(ctx, w.message(&r))
	}
	return err
}

func (w SinkWriter) message(r *Receipt) delivery.Message {
	m := delivery.Message{ID: r.ID, IdempotencyKey: r.ID, Tenant: r.Message.Tenant, Attempt: 1, Headers: jsonContent, Body: r.encode()}
	if w.Keyed && r.Message.IdempotencyKey != "" {
		m.Key = []byte(r.Message.IdempotencyKey)
	}
	return m
}

func isRejection(err error) bool {
	_, ok := errors.AsType[*delivery.RejectedError](err)
	return ok
}
