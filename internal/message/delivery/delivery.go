// Package delivery is the contract between a worker and a sink. Package sinks gives these types their
// public names. They are kept apart from it so that the engine links no client library.
package delivery

import (
	"context"
	"errors"
	"time"
)

// Header is one header of a message. Names may repeat, and a nil Value differs from an empty one.
type Header struct {
	Name  string
	Value []byte
}

// Message is one attempt to deliver. A sink must not change its slices or keep them after it returns.
type Message struct {
	// ID is unique to the message, the same on every attempt, and new on a replay.
	ID string
	// IdempotencyKey is what WEIR_ID_FROM found, or the producer's own Idempotency-Key header, or ID.
	IdempotencyKey string
	Tenant         string
	// Class is empty unless WEIR_CLASS_FROM found one.
	Class string
	// Cost is the estimate that was reserved from the limits.
	Cost int64
	// Subject is set for a message from NATS, Topic for one from Kafka.
	Subject, Topic string
	// Key and Body keep the difference between nil and empty.
	Key, Body []byte
	Headers   []Header
	// Published is the source's timestamp, or that of the replay; zero if there is none.
	Published time.Time
	// Received is when Weir read the message from the source.
	Received time.Time
	// Attempt counts from 1.
	Attempt int
	// Webhook comes from the tenant's policy, never from the message.
	Webhook Webhook
}

// Webhook is a tenant's own endpoint. Empty fields leave the sink's settings in force.
type Webhook struct {
	URL string
	// Secrets are Standard Webhooks signing secrets. Each one signs the request.
	Secrets []string
	// Headers are the tenant's own, by name. They win over the sink's and the message's.
	Headers map[string]string
	// ID is the webhook-id, where WEIR_ID_FROM found one. It is the only field that comes from the message.
	ID string
}

// Sink delivers messages. Send is called concurrently, and must return soon after ctx ends.
// It must never repeat a send on its own: every send has to pass the tenant's limit.
type Sink interface {
	Send(ctx context.Context, m Message) error
}

// BatchSink is a Sink that takes one tenant's ready messages at once. A worker keeps one batch
// in flight per tenant, whatever the tenant's concurrency.
type BatchSink interface {
	Sink
	// SendBatch delivers batch in order and returns how many leading messages were delivered.
	// If that is not all, the error is the outcome of the next one, and the rest will be offered again.
	// No reader may see a later message before that one, or twice.
	SendBatch(ctx context.Context, batch []Message) (int, error)
}

// MixedSink is a BatchSink that also takes one message each of many lanes at once. With many tenants most
// batches are of one message, and a call for each would cost more than the sending.
type MixedSink interface {
	BatchSink
	// SendMixed sends the messages side by side. As soon as one has ended, it calls ended with its
	// index and the error that Send would return. Answer.Unsent is then about that message,
	// which is the caller's again. It returns when it has done so for all, one at a time.
	SendMixed(ctx context.Context, messages []Message, ended func(i int, err error))
}

// BusyError says that the sink cannot take the tenant's messages now, through no fault of this one.
type BusyError struct {
	Err error
	// RetryAfter is the wait the sink asked for; zero leaves it to the worker's backoff.
	RetryAfter time.Duration
	// Scope is who has to wait; empty leaves it to WEIR_BUSY_SCOPE.
	Scope Scope
}

// Scope says who waits after a busy answer.
type Scope string

// The scopes.
const (
	ScopeTenant Scope = "tenant" // the message's lane
	ScopeClass  Scope = "class"  // its class, of all tenants
	ScopePool   Scope = "pool"   // everybody
)

// ErrSkip says that the sink chose not to send the message, which is done and costs nothing.
var ErrSkip = errors.New("skipped by the sink")

func (e *BusyError) Error() string { return e.Err.Error() }
func (e *BusyError) Unwrap() error { return e.Err }

// RejectedError says that the sink will never take this message.
type RejectedError struct {
	Err error
}

func (e *RejectedError) Error() string { return e.Err.Error() }
func (e *RejectedError) Unwrap() error { return e.Err }
