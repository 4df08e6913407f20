package kafkabroker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/message/delivery"
)

// logAppendTime marks a batch whose records all bear the broker's time.
const logAppendTime protocol.Attributes = 1 << 3

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// errUnreadable marks stored data that no retry will make readable.
	errUnreadable = errors.New("unreadable record batch")
)

// batch is a record batch whose checksum holds, with its records still encoded.
type batch struct {
	// base and next bound its offsets, including those that compaction has removed.
	base, next         int64
	epoch              int32 // of the leader that stored it
	attributes         protocol.Attributes
	firstTime, maxTime int64
	producer           int64
	count              int32
	data               []byte
}

// record may share memory with its batch. Nil and empty slices differ.
type record struct {
	offset     int64
	millis     int64
	key, value []byte
	headers    []delivery.Header
	size       int
}

// splitBatches returns the whole batches up to the first fault. A broker may cut the last one short.
func splitBatches(data []byte) ([]batch, error) {
	var batches []batch
	for c := (&cursor{rest: data}); ; {
		base, body := c.int64(), c.take(int64(c.int32()))
		if c.err != nil {
			return batches, nil
		}
		b, err := parseBatch(base, body)
		if err != nil {
			return batches, unreadable(base, err)
		}
		batches = append(batches, b)
	}
}

func unreadable(offset int64, cause error) error {
	// The cause stays text, so that a decompressor's EOF is not taken for a lost connection.
	return fmt.Errorf("%w at offset %d: %s", errUnreadable, offset, cause.Error())
}

func parseBatch(base int64, body []byte) (batch, error) {
	c := &cursor{rest: body}
	epoch := c.int32()
	if magic := c.fixed(1); magic != 2 && c.err == nil {
		return batch{}, fmt.Errorf("message format %d, but Weir reads only format 2 (Kafka 0.11 and later)", magic)
	}
	if sum := uint32(c.int32()); sum != crc32.Checksum(c.rest, castagnoli) {
		return batch{}, errors.New("wrong checksum")
	}
	b := batch{base: base, epoch: epoch, attributes: protocol.Attributes(c.int16())}
	b.next = base + int64(c.int32()) + 1
	b.firstTime, b.maxTime, b.producer = c.int64(), c.int64(), c.int64()
	c.take(6) // producer epoch, sequence
	b.count = c.int32()
	b.data = c.rest
	return b, c.err
}

func (b batch) compressed() bool { return b.attributes.Compression() != 0 }

// inflated returns the batch decompressed, for one that many tenants will read.
func (b batch) inflated() (batch, error) {
	stream, err := b.decompress()
	if err != nil {
		return b, unreadable(b.base, err)
	}
	defer stream.Close()
	if b.data, err = io.ReadAll(io.LimitReader(stream, kafkawire.MaxBytes)); err != nil {
		return b, unreadable(b.base, err)
	}
	b.attributes &^= protocol.Attributes(b.attributes.Compression())
	return b, nil
}

func (b batch) decompress() (io.ReadCloser, error) {
	codec := b.attributes.Compression().Codec()
	if codec == nil {
		return nil, fmt.Errorf("unknown compression %d", b.attributes.Compression())
	}
	return codec.NewReader(bytes.NewReader(b.data)), nil
}

// records yields the records at or after from, and ends at an error. It decompresses as it
// goes, so memory does not follow the batch's full size.
func (b batch) records(from int64) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		next, done, err := b.open()
		if err != nil {
			yield(record{}, unreadable(b.base, err))
			return
		}
		defer done()
		for range b.count {
			var r record
			data, err := next()
			if err == nil {
				r, err = b.parseRecord(data, from)
			}
			if err != nil {
				yield(record{}, unreadable(b.base, err))
				return
			}
			if r.offset >= from && !yield(r, nil) {
				return
			}
		}
	}
}

// open returns a function that gives each encoded record in turn, and one to call afterwards.
func (b batch) open() (next func() ([]byte, error), done func(), err error) {
	if !b.compressed() {
		c := &cursor{rest: b.data}
		return func() ([]byte, error) {
			data := c.take(c.varint())
			return data, c.err
		}, func() {}, nil
	}
	stream, err := b.decompress()
	if err != nil {
		return nil, nil, err
	}
	buffered := bufio.NewReader(stream)
	return func() ([]byte, error) { return readRecord(buffered) }, func() { _ = stream.Close() }, nil
}

func readRecord(r *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadVarint(r)
	if err != nil {
		return nil, err
	}
	if size < 0 || size > kafkawire.MaxBytes {
		return nil, fmt.Errorf("record of %d bytes, want at most %d", size, kafkawire.MaxBytes)
	}
	data := make([]byte, size)
	_, err = io.ReadFull(r, data)
	return data, err
}

// parseRecord reads no more than the offset of a record that lies before from.
func (b batch) parseRecord(data []byte, from int64) (record, error) {
	c := cursor{rest: data}
	c.take(1) // attributes
	r := record{millis: b.firstTime + c.varint(), offset: b.base + c.varint(), size: len(data)}
	if r.offset < from {
		return r, c.err
	}
	if b.attributes&logAppendTime != 0 {
		r.millis = b.maxTime
	}
	r.key, r.value = c.take(c.varint()), c.take(c.varint())
	for range c.count(c.varint()) {
		r.headers = append(r.headers, delivery.Header{Name: string(c.take(c.varint())), Value: c.take(c.varint())})
	}
	return r, c.err
}
