package errand

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/wait"
)

// Offer is the next record of an inbox. No other comes until it is taken.
type Offer struct {
	At broker.Position
	*inbox.Contents
	taken chan struct{}
}

func (o *Offer) Take() { close(o.taken) }

// Follow offers each inbox record from that position on, until the shard drains.
func (sh *Shard) Follow(from broker.Position, offer func(*Offer)) {
	handle := func(at broker.Position, record []byte) error {
		c, err := sh.decode(sh.ctx, record)
		if slices.ContainsFunc(c.Messages, func(m *message.Message) bool { return m.ByReference }) {
			sh.r.report(sh.ctx, sh.Part("large messages"), err)
		}
		if errors.Is(err, codec.ErrNewer) {
			// Reading it again is of no use, and the broker's next answer must not clear the problem.
			sh.r.cfg.Health.Report(sh.Part("format"), fmt.Errorf("held at inbox record %d; upgrade this worker: %w", at.Offset, err))
			<-sh.ctx.Done()
			sh.r.cfg.Health.Forget(sh.Part("format"))
		}
		if err != nil {
			return err
		}
		o := &Offer{At: at, Contents: c, taken: make(chan struct{})}
		sh.post(func() { offer(o) })
		select {
		case <-o.taken:
			from = broker.Position{Log: at.Log, Offset: at.Offset + 1}
			return nil
		case <-sh.ctx.Done():
			return sh.ctx.Err()
		}
	}
	sh.r.running.Go(func() {
		for {
			sh.r.stream(sh.ctx, sh.Part("inbox"), func() error { return sh.r.cfg.Broker.Inbox().Follow(sh.ctx, sh.number, from, handle) })
			if !wait.For(sh.ctx, RetryAfter) {
				return
			}
		}
	})
}

// Fetch reads records again. An element is nil if its record is gone. If the shard drains first,
// then is not called.
func (sh *Shard) Fetch(refs []inbox.Ref, then func([]*inbox.Contents)) {
	offsets := make([]int64, len(refs))
	for i, ref := range refs {
		offsets[i] = ref.Offset
	}
	insist(sh, "inbox reread", func(ctx context.Context) ([]*inbox.Contents, error) {
		data, err := sh.r.cfg.Broker.Inbox().Fetch(ctx, sh.number, offsets)
		found := make([]*inbox.Contents, len(refs))
		for i := 0; i < len(refs) && err == nil; i++ {
			if len(data[i]) == refs[i].Size && crc32.ChecksumIEEE(data[i]) == refs[i].Sum {
				found[i], err = sh.decode(ctx, data[i])
			}
		}
		return found, wrap("read the inbox", err)
	}, then)
}

// decode gives a record that no release of Weir wrote no messages.
func (sh *Shard) decode(ctx context.Context, record []byte) (*inbox.Contents, error) {
	c := &inbox.Contents{Sum: crc32.ChecksumIEEE(record), Size: len(record)}
	messages, err := message.Unpack(record)
	if errors.Is(err, codec.ErrNewer) {
		return c, err
	}
	if err != nil {
		sh.r.cfg.Log.Error("skipped an inbox record that Weir did not write", "shard", sh.number, "error", err)
		return c, nil
	}
	c.Messages = messages
	for i, m := range messages {
		found, err := sh.r.dereference(ctx, m)
		if err != nil {
			return c, err
		}
		if !found {
			c.Missing.Add(i)
		}
	}
	return c, nil
}

// dereference fills in a message that was passed by reference, and leaves others as they are.
func (r *Runner) dereference(ctx context.Context, m *message.Message) (found bool, err error) {
	if !m.ByReference {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	data, err := r.cfg.Store.Blob(ctx, m.Origin.ID())
	if err != nil || data == nil {
		return false, err
	}
	whole, err := message.Unmarshal(data)
	if err != nil {
		return false, fmt.Errorf("read a large message: %w", err)
	}
	m.Subject, m.Topic, m.Key, m.Headers, m.Body = whole.Subject, whole.Topic, whole.Key, whole.Headers, whole.Body
	return true, nil
}
