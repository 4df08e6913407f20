// Package saved is the stored form of a shard and its lanes.
package saved

import (
	"math"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

// Own is what a lane stores that belongs to none of its parts. The lane works on this very struct,
// so a new field takes two edits: here, and in Lane.fields. While it is not zero, every change of
// the lane is written to the tenant's row. It is cleared once the lane is empty.
type Own struct {
	// PurgeThrough is the seq up to which messages are dropped.
	PurgeThrough int64
	// Skip is the seq of a message that an operator has made a dead letter of.
	Skip int64
	// Replayed counts the lane's messages that have been dead letters.
	Replayed int64
}

// Lane is what a lane's next owner needs beside the limiter.
type Lane struct {
	Own
	Queue    fifo.Saved
	Account  quota.Saved
	Endpoint retry.Saved
	// MaxBacklog is the maximum that the backlog was cut down to, or -1 while it is being cut.
	MaxBacklog int64
}

// fields is the format, for both reading and writing. A new field goes last, under
// `if c.format >= N`, where N is the pool's format that brings it.
func (l *Lane) fields(c *coder) {
	list(c, &l.Account.Prepaid)
	integer(c, &l.Queue.Indexed.Count)
	integer(c, &l.Queue.Indexed.Cost)
	integer(c, &l.Queue.Indexed.Bytes)
	integer(c, &l.Queue.Open)
	integer(c, &l.Queue.LastIndexed)
	integer(c, &l.PurgeThrough)
	integer(c, &l.MaxBacklog)
	integer(c, &l.Endpoint.NotBefore)
	float(c, &l.Account.Pace)
	bySeq(c, &l.Queue.Done, set)
	bySeq(c, &l.Queue.Retries, func(c *coder, r *fifo.Retry) {
		natural(c, &r.Attempts)
		integer(c, &r.NotBefore)
	})
	if c.format >= 2 {
		integer(c, &l.Skip)
		integer(c, &l.Replayed)
	}
}

// Encode writes the fields that a pool of that format has.
func (l *Lane) Encode(format int) []byte {
	c := coder{format: format, w: append(make(codec.Writer, 0, 32), byte(format))}
	l.fields(&c)
	return c.w
}

// DecodeLane reads what Encode wrote, in any format that this build knows.
func DecodeLane(data []byte) (l Lane, err error) {
	c := coder{format: store.Known().Newest()}
	if len(data) > 0 {
		c.format = min(max(int(data[0]), store.FirstFormat), c.format)
	}
	c.r = codec.Open(data, byte(c.format))
	l.fields(&c)
	return l, c.r.Close()
}

// coder writes fields if it has a w, and else reads them.
type coder struct {
	format int
	w      codec.Writer
	r      codec.Reader
}

func integer[T ~int64](c *coder, v *T) {
	if c.w != nil {
		c.w.Int(int64(*v))
	} else {
		*v = T(c.r.Int())
	}
}

func natural(c *coder, v *int) {
	if c.w != nil {
		c.w.Count(*v)
	} else {
		*v = int(c.r.Uint())
	}
}

func float(c *coder, v *float64) {
	if c.w != nil {
		c.w.Uint(math.Float64bits(*v))
	} else {
		*v = math.Float64frombits(c.r.Uint())
	}
}

func set(c *coder, v *bitset.Set) {
	if c.w != nil {
		v.Write(&c.w)
	} else {
		*v = bitset.Read(&c.r)
	}
}

func list(c *coder, v *[]int64) {
	if c.w != nil {
		c.w.Count(len(*v))
	} else if n := c.r.Count(); n > 0 {
		*v = make([]int64, n)
	}
	for i := range *v {
		integer(c, &(*v)[i])
	}
}

func bySeq[V any](c *coder, m *map[int64]V, field func(*coder, *V)) {
	if c.w != nil {
		c.w.Count(len(*m))
		for seq, v := range *m {
			c.w.Int(seq)
			field(c, &v)
		}
		return
	}
	for range c.r.Count() {
		if *m == nil {
			*m = make(map[int64]V)
		}
		var v V
		seq := c.r.Int()
		field(c, &v)
		(*m)[seq] = v
	}
}
