// Package receipt is the record of what became of a send, or of a message that ended without one.
package receipt

import (
	"context"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// Outcome names what happened.
type Outcome string

// The outcomes. A message's last receipt has one of the first four.
const (
	Delivered Outcome = "delivered"
	Skipped   Outcome = "skipped" // by the sink
	Dead      Outcome = "dead"    // after this send, or without one
	Dropped   Outcome = "dropped" // purged, or overflowed
	Busy      Outcome = "busy"    // refused, and to be sent again with no attempt used
	Retry     Outcome = "retry"   // refused, and to be sent again with an attempt used
	Paused    Outcome = "paused"  // Weir paused the lane; Message has only Tenant and Class
)

// Receipt is one outcome.
type Receipt struct {
	// ID is unique to the receipt, and the same each time that it is offered to a Writer.
	ID string
	// Message.Attempt is 0 if there was no send.
	Message delivery.Message
	Outcome Outcome
	// StartedAt is when the send began, or when the message ended without one.
	StartedAt time.Time
	Took      time.Duration
	// Cost is the settled cost of a delivered message, and else its estimate.
	Cost   int64
	Error  string
	Answer delivery.Answer
}

// Writer keeps receipts.
type Writer interface {
	// Write stores each tenant's receipts in order. If it fails, it returns those to offer again,
	// in order. It gives none up. Calls do not overlap.
	Write(ctx context.Context, receipts []Receipt) (rest []Receipt, err error)
}
