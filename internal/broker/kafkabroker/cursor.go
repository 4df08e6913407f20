package kafkabroker

import (
	"encoding/binary"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// cursor reads the fields of a record batch. After the first fault it yields zeros, and err says so.
type cursor struct {
	rest []byte
	err  error
}

func (c *cursor) fail() { c.rest, c.err = nil, kafkawire.ErrMalformed }

// take returns the next n bytes without copying them, or nil if n is negative.
func (c *cursor) take(n int64) []byte {
	if n > int64(len(c.rest)) {
		c.fail()
	}
	if n < 0 || c.err != nil {
		return nil
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) fixed(size int64) (n uint64) {
	for _, b := range c.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (c *cursor) int16() int16 { return int16(c.fixed(2)) }
func (c *cursor) int32() int32 { return int32(c.fixed(4)) }
func (c *cursor) int64() int64 { return int64(c.fixed(8)) }

func (c *cursor) uvarint() uint64 {
	n, size := binary.Uvarint(c.rest)
	if size <= 0 {
		c.fail()
		return 0
	}
	c.rest = c.rest[size:]
	return n
}

func (c *cursor) varint() int64 {
	n := c.uvarint()
	return int64(n>>1) ^ -int64(n&1)
}

// count checks an array's length against the bytes left, so that a bad one cannot run up a loop.
func (c *cursor) count(n int64) int {
	if n > int64(len(c.rest)) {
		c.fail()
		return 0
	}
	return int(max(n, 0))
}
