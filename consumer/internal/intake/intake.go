// Package intake moves messages from the source, and replayed dead letters, to their shards' inboxes.
package intake

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/store"
)

const (
	// recordBytes is the size at which an inbox record is closed.
	recordBytes = 768 << 10
	replayBytes = 1 << 20
	// writeTimeout bounds one write, so that a silent connection ends the read.
	writeTimeout = 15 * time.Second
)

// Store is what intake needs of the store.
type Store interface {
	PutBlob(ctx context.Context, id message.ID, data []byte) error
	Replays(ctx context.Context, maxBytes int) ([]store.Replay, error)
	FinishReplays(ctx context.Context, through int64) error
}

// Intake is safe for concurrent use on different source partitions.
type Intake struct {
	Broker broker.Broker
	Store  Store
	Pool   store.Pool
	Rules  extract.Rules
	Now    func() time.Time
	// Admit blocks until that many more bytes may enter the pool. It returns nil only while the
	// worker's lease holds, which proves that no other intake was reading when the batch arrived.
	Admit func(ctx context.Context, bytes int64) error
	// Portion is about the most bytes to ask Admit for at once, which bounds how far they overshoot.
	Portion int64
	// Classes is set once every worker can read a message that has a class. Until then none is given one.
	Classes atomic.Bool
	Log     *slog.Logger

	// warned is whether Log has been told of a message that names no tenant.
	warned atomic.Bool
}

// Handle is a broker.Handler. After an error some shards may have part of the batch; they drop
// those messages as repeats when the source hands them over again.
func (in *Intake) Handle(ctx context.Context, batch []message.Message) error {
	for len(batch) > 0 {
		n, bytes := 0, int64(0)
		for ; n < len(batch) && (n == 0 || bytes < in.Portion); n++ {
			bytes += int64(batch[n].Size() + message.WrapBound(&batch[n]))
		}
		if err := in.Admit(ctx, bytes); err != nil {
			return err
		}
		if err := in.distribute(ctx, batch[:n]); err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}

func (in *Intake) distribute(ctx context.Context, batch []message.Message) error {
	byShard := make(map[int][]*message.Message)
	received, classes := in.Now().UnixNano(), in.Classes.Load()
	for i := range batch {
		m := &batch[i]
		if in.Pool.Generation > 0 {
			m.Origin.Partition += "#" + strconv.FormatInt(in.Pool.Generation, 10)
		}
		m.Received = received
		if in.Rules.Apply(m) && !in.warned.Load() {
			in.warnOfFallback(m)
		}
		if !classes {
			m.Class = ""
		}
		shard := message.ShardOf(m.Tenant, in.Pool.Shards)
		byShard[shard] = append(byShard[shard], m)
	}
	var appends errgroup.Group
	for shard, messages := range byShard {
		appends.Go(func() error { return in.append(ctx, shard, messages) })
	}
	return appends.Wait()
}

func (in *Intake) warnOfFallback(m *message.Message) {
	if !in.warned.Swap(true) {
		in.Log.Warn("a message lacks its tenant, so the fallback stands in: check WEIR_TENANT_FROM; this is logged once",
			"tenant_from", in.Rules.TenantFrom(), "tenant", m.Tenant)
	}
}

// append keeps one write in flight, so that a failure leaves no hole.
func (in *Intake) append(ctx context.Context, shard int, messages []*message.Message) error {
	limit := min(recordBytes, in.Broker.MaxRecord())
	for len(messages) > 0 {
		n, bytes := 0, 0
		for _, m := range messages {
			size := m.Size() + message.WrapBound(m)
			if n > 0 && bytes+size > limit {
				break
			}
			n, bytes = n+1, bytes+size
		}
		if err := in.write(ctx, shard, messages[:n], bytes); err != nil {
			return err
		}
		messages = messages[n:]
	}
	return nil
}

func (in *Intake) write(ctx context.Context, shard int, messages []*message.Message, bytes int) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	record := make([]byte, 0, min(bytes, in.Broker.MaxRecord()))
	for _, m := range messages {
		wrapped := m.Size() + message.WrapBound(m)
		if wrapped > in.Broker.MaxRecord() || wrapped-len(m.Body) > broker.MaxEnvelope {
			if err := in.Store.PutBlob(ctx, m.Origin.ID(), message.Marshal(m)); err != nil {
				return fmt.Errorf("store a large message: %w", err)
			}
			m.ByReference = true
		}
		record = message.Pack(record, m)
	}
	if err := in.Broker.Inbox().Append(ctx, shard, record); err != nil {
		return fmt.Errorf("append to inbox %d: %w", shard, err)
	}
	return nil
}

// Replay moves the dead letters that are queued for replay to the tails of their lanes. They form
// a source partition of their own, so a crash in the middle repeats none.
func (in *Intake) Replay(ctx context.Context) error {
	for {
		replays, err := in.nextReplays(ctx)
		if err != nil || len(replays) == 0 {
			return err
		}
		batch := make([]message.Message, len(replays))
		for i, r := range replays {
			m, err := message.Unmarshal(r.Message)
			if err != nil {
				return fmt.Errorf("read a dead letter: %w", err)
			}
			batch[i] = message.Message{
				Origin:  message.Origin{Partition: message.ReplayPartition, Offset: r.Serial, Time: r.At.UnixNano()},
				Subject: m.Subject, Topic: m.Topic, Key: m.Key, Body: m.Body, Headers: in.Rules.ReplayHeaders(m),
			}
		}
		if err := in.Handle(ctx, batch); err != nil {
			return err
		}
		if err := in.finishReplays(ctx, replays[len(replays)-1].Serial); err != nil {
			return err
		}
	}
}

func (in *Intake) nextReplays(ctx context.Context) ([]store.Replay, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return in.Store.Replays(ctx, replayBytes)
}

func (in *Intake) finishReplays(ctx context.Context, through int64) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return in.Store.FinishReplays(ctx, through)
}
