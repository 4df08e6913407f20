// Package sinks holds the places a worker delivers to, and the interface for writing another.
//
// The error a sink returns decides what happens to the message:
//
//   - nil: delivered.
//   - [ErrSkip]: done, without having been sent. Its limits get its cost back.
//   - [*BusyError]: the tenant waits, then probes with one message. No attempt is used.
//   - [*RejectedError]: a dead letter at once.
//   - anything else: one attempt is used, and the message is a dead letter after the last.
package sinks

import (
	"context"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/extract"
)

// Header is one header of a message: a Name string and a Value []byte. Names may repeat, and a
// nil Value differs from an empty one.
type Header = delivery.Header

// Message is one attempt to deliver. A sink must not change its slices or keep them after it returns.
//
//	ID             string   // unique to the message, the same on every attempt, and new on a replay
//	IdempotencyKey string   // what WEIR_ID_FROM found, or the producer's own Idempotency-Key header, or ID
//	Tenant         string
//	Class          string   // empty unless WEIR_CLASS_FROM found one
//	Cost           int64    // the estimate that was reserved from the limits
//	Subject, Topic string   // Subject is set for a message from NATS, Topic for one from Kafka
//	Key, Body      []byte   // these keep the difference between nil and empty
//	Headers        []Header
//	Published      time.Time // the source's timestamp, or that of the replay; zero if there is none
//	Received       time.Time // when Weir read the message from the source
//	Attempt        int      // counts from 1
//	Webhook        Webhook  // from the tenant's policy, never from the message
type Message = delivery.Message

// Webhook is a tenant's own endpoint. Empty fields leave the sink's settings in force.
//
//	URL     string
//	Secrets []string          // Standard Webhooks signing secrets; each one signs the request
//	Headers map[string]string // the tenant's own; they win over the sink's and the message's
//	ID      string            // the webhook-id, where WEIR_ID_FROM found one; only this comes from the message
type Webhook = delivery.Webhook

// Sink delivers messages.
//
//	Send(ctx context.Context, m Message) error
//
// Send is called concurrently, and must return soon after ctx ends. It must never repeat a send
// on its own: every send has to pass the tenant's limit.
type Sink = delivery.Sink

// BatchSink is a [Sink] that takes one tenant's ready messages at once. A worker keeps one batch
// in flight per tenant, whatever the tenant's concurrency.
//
//	SendBatch(ctx context.Context, batch []Message) (int, error)
//
// SendBatch delivers batch in order and returns how many leading messages were delivered.
// If that is not all, the error is the outcome of the next one, and the rest will be offered again.
// No reader may see a later message before that one, or twice.
type BatchSink = delivery.BatchSink

// BusyError says that the sink cannot take the tenant's messages now, through no fault of this one.
// It unwraps to Err.
//
//	Err        error
//	RetryAfter time.Duration // the wait the sink asked for; zero leaves it to the worker's backoff
//	Scope      Scope         // who has to wait; empty leaves it to WEIR_BUSY_SCOPE
type BusyError = delivery.BusyError

// Scope says who waits after a [BusyError].
type Scope = delivery.Scope

// The scopes.
const (
	ScopeTenant Scope = delivery.ScopeTenant // the message's tenant
	ScopeClass  Scope = delivery.ScopeClass  // its class, of all tenants, as under a limit for each model
	ScopePool   Scope = delivery.ScopePool   // all tenants on all workers, as when they share one account
)

// RejectedError says that the sink will never take this message. It unwraps to its field Err.
type RejectedError = delivery.RejectedError

// ErrSkip says that the sink chose not to send the message, which is done and costs nothing.
var ErrSkip = delivery.ErrSkip

// Settle reports what a delivery really cost, where the message's Cost was only an estimate. Its
// limits are corrected, up or down. Call it before Send returns, with Send's ctx or one derived from
// it. For a batch, give the cost of all its delivered messages together.
//
// The last call counts. A cost below 0 or above 10^12 leaves the estimate in force.
func Settle(ctx context.Context, cost int64) {
	answer := delivery.AnswerOf(ctx)
	if answer.Cost, answer.Settled = 0, cost >= 0 && cost <= extract.MaxCost; answer.Settled {
		answer.Cost = cost
	}
}
