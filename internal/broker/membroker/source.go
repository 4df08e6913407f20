package membroker

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

const maxBatch = 64

type partition struct {
	messages []message.Message
	// acked is the index of the first message not acknowledged.
	acked int
}

// Publish stores what a producer sets of m in a partition of the source, at the present time.
func (c *Cluster) Publish(partition int, m message.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.partitions[partition]
	m.Origin = message.Origin{Partition: "source/" + strconv.Itoa(partition), Offset: int64(len(p.messages)), Time: time.Now().UnixNano()}
	p.messages = append(p.messages, cloneMessage(m))
	c.sourceChanged.raise()
}

func cloneMessage(m message.Message) message.Message {
	headers := slices.Clone(m.Headers)
	for i := range headers {
		headers[i].Value = slices.Clone(headers[i].Value)
	}
	return message.Message{Origin: m.Origin, Subject: m.Subject, Topic: m.Topic, Key: slices.Clone(m.Key), Body: slices.Clone(m.Body), Headers: headers}
}

type source struct{ c *Cluster }

func (s source) Leased() bool { return s.c.cfg.Leased }

func (s source) Lag(ctx context.Context) (lag int64, err error) {
	err = s.c.do(ctx, func() {
		for _, p := range s.c.partitions {
			lag += int64(len(p.messages) - p.acked)
		}
	})
	return lag, err
}

// reader is one call of Read.
type reader struct {
	// last is the partition of the last batch.
	last int
}

// Read takes its partitions in turn, one batch at a time. A batch that was handed over before a
// rebalance is not acknowledged, so the partition's next reader gets it again.
func (s source) Read(ctx context.Context, handle broker.Handler) error {
	c, r := s.c, &reader{}
	c.regroup(func() { c.readers = append(c.readers, r) })
	defer c.regroup(func() { c.readers = slices.DeleteFunc(c.readers, func(other *reader) bool { return other == r }) })
	for {
		if err := r.step(ctx, c, handle); err != nil {
			return err
		}
	}
}

func (c *Cluster) regroup(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	if !c.cfg.Leased {
		c.generation++
		c.sourceChanged.raise()
	}
}

func (r *reader) step(ctx context.Context, c *Cluster, handle broker.Handler) error {
	var batch []message.Message
	var changed <-chan struct{}
	var generation int
	if err := c.do(ctx, func() { batch, changed, generation = r.take(c), c.sourceChanged.next(), c.generation }); err != nil {
		return err
	}
	if len(batch) == 0 {
		return wait(ctx, changed)
	}
	end := int(batch[len(batch)-1].Origin.Offset) + 1
	if err := handle(ctx, batch); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := &c.partitions[r.last]; generation == c.generation {
		p.acked = max(p.acked, end)
	}
	return nil
}

func (r *reader) take(c *Cluster) (batch []message.Message) {
	for range c.partitions {
		r.last = (r.last + 1) % len(c.partitions)
		p := c.partitions[r.last]
		if p.acked < len(p.messages) && (c.cfg.Leased || c.readers[r.last%len(c.readers)] == r) {
			for _, m := range p.messages[p.acked:min(p.acked+maxBatch, len(p.messages))] {
				batch = append(batch, cloneMessage(m))
			}
			break
		}
	}
	return batch
}
