// Package broker is what a worker needs of a message broker: a source, and two kinds of log.
//
// Methods are safe for concurrent use and return soon after their context ends. None repeats a
// write on its own after it has returned. A write that fails may still have been stored.
package broker

import (
	"context"
	"time"

	"github.com/weir/weir/internal/message"
)

// Broker is one pool's view of a broker. Its adapter's Open function creates or checks the
// broker's objects, and is safe to run from several workers at once.
type Broker interface {
	Source() Source
	Inbox() Inbox
	Delay() DelayLog
	// MaxRecord is how many bytes fit an inbox record, or a delay record's Envelope and Body together.
	MaxRecord() int
	// Check says why the broker cannot be used now. It recreates an inbox or delay log that was
	// deleted, and refuses settings that would lose messages. A worker calls it every few seconds.
	Check(ctx context.Context) error
	// Rewind makes the source start again at the first message stored at or after since (the
	// zero time is the earliest). No worker may be running.
	Rewind(ctx context.Context, since time.Time) error
	// Delete removes what Weir created for the pool, and nothing of the user's.
	Delete(ctx context.Context) error
	Close()
}

// SetupError is a mistake that only an operator can mend, such as a missing stream or a wrong
// password. A starting worker exits on it, and keeps trying after any other error.
type SetupError struct{ Err error }

func (e *SetupError) Error() string { return e.Err.Error() }
func (e *SetupError) Unwrap() error { return e.Err }

// Handler takes the next messages of one source partition, in order. It may keep and change them.
type Handler func(ctx context.Context, batch []message.Message) error

// Source is the user's stream or topics.
type Source interface {
	// Leased reports whether the pool must let only one worker Read at a time. If not, every
	// worker reads, and the broker shares out the partitions.
	Leased() bool
	// Read calls handle until ctx ends or something fails, and acknowledges a batch once handle
	// has returned nil for it. Calls for one partition are sequential; partitions run in parallel.
	//
	// Each Read starts at or before a partition's first unacknowledged message and leaves no
	// hole: a message is handed over only after every earlier one was acknowledged, or handed
	// over in this Read. Repeats are fine. When that cannot be kept, or handle fails, Read
	// returns an error and the caller starts another. handle may block for hours.
	Read(ctx context.Context, handle Handler) error
	// Lag counts the messages not yet acknowledged, over all partitions.
	Lag(ctx context.Context) (int64, error)
}

// Position is a place in a shard's log. The zero Position is before everything.
type Position struct {
	// Log changes when the log is recreated, as far as the broker can tell.
	Log int64
	// Offset rises within a log, perhaps with gaps.
	Offset int64
}

// Inbox holds one ordered log of opaque records per shard.
type Inbox interface {
	// Append returns once the record is durable.
	Append(ctx context.Context, shard int, record []byte) error
	// Follow calls handle with each record at or after from, in order and as soon as it is stored,
	// until ctx ends or something fails. If from belongs to another log or lies beyond the end of
	// this one, it starts at the first record. handle may block for hours and may keep the record;
	// meanwhile Follow holds no more than about 1 MiB, or one record.
	Follow(ctx context.Context, shard int, from Position, handle func(at Position, record []byte) error) error
	// Fetch returns the records at those offsets. An element is nil only if the record is
	// certainly gone. Offsets get reused when a log is recreated, so the caller verifies the content.
	Fetch(ctx context.Context, shard int, offsets []int64) ([][]byte, error)
	// Unread counts the records at or after from, and says when the first of them was stored.
	Unread(ctx context.Context, shard int, from Position) (records int64, oldest time.Time, err error)
	// Trim removes the shard's records before below. It does nothing if below belongs to another
	// log or lies more than one past the end.
	Trim(ctx context.Context, shard int, below Position) error
}

// MaxEnvelope is the size of the largest Envelope.
const MaxEnvelope = 32 << 10

// Record is one waiting message in the delay log.
type Record struct {
	// Tenant, here and in DelayLog, is a name from message.LaneOf: each class counts as a tenant.
	Tenant string
	// Envelope wraps everything but the body, since brokers act on some headers. Never empty.
	Envelope []byte
	// Body is stored as the record's own body. The envelope says whether an empty one was nil.
	Body []byte
}

// DelayLog holds the messages that have to wait. The backlog index says which records count.
type DelayLog interface {
	// Append stores the records in order. It returns the identity of the log and each record's
	// offset, rising, once all are durable. After an error, whatever was stored is garbage.
	Append(ctx context.Context, shard int, records []Record) (log int64, offsets []int64, err error)
	// Read returns the tenant's records at those offsets, with Envelope and Body set. The offsets
	// mostly rise, and are often adjacent. A record has no Envelope only if it is certainly gone.
	// Offsets get reused when a log is recreated, so the caller verifies the envelope.
	Read(ctx context.Context, shard int, tenant string, offsets []int64) ([]Record, error)
	// PerTenant reports whether each tenant's records can be trimmed apart from the others'.
	// If not, each shard has its own offsets, and only a prefix of them can be cut.
	PerTenant() bool
	// Trim removes the records before below: the tenant's if PerTenant, else the whole shard's.
	// It does nothing if below belongs to another log or lies more than one past the end.
	Trim(ctx context.Context, shard int, tenant string, below Position) error
	// Survey returns the position after the shard's last record and, if PerTenant, the shard's
	// tenants that have records. It is how an owner finds what an earlier owner left behind.
	Survey(ctx context.Context, shard int) (end Position, tenants []string, err error)
}
