package kafkawire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// Record is a record to produce. Nil and empty slices differ, and a zero Time is now.
type Record struct {
	Key, Value []byte
	Headers    []kafka.Header
	Time       time.Time
}

// Where a batch of format 2 has its fields, behind the size that kafka-go puts first.
const (
	atLength     = 4 + 8
	atChecksum   = 4 + 17
	atAttributes = 4 + 21
	atProducer   = 4 + 43
	atRecords    = 4 + 61
)

// minCompressed is the size below which records are not worth compressing.
const minCompressed = 256

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// encode has kafka-go write the records. It then compresses them if that helps, and adds the sequence.
func encode(records []Record, compression kafka.Compression, at sequence) ([]byte, error) {
	size := atRecords
	for _, r := range records {
		size += 16 + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			size += 4 + len(h.Key) + len(h.Value)
		}
	}
	buffer := bytes.NewBuffer(make([]byte, 0, size))
	if _, err := (&protocol.RecordSet{Version: 2, Records: &recordReader{rest: records}}).WriteTo(buffer); err != nil {
		return nil, err
	}
	data, be := buffer.Bytes(), binary.BigEndian
	if compression.Codec() != nil && len(data)-atRecords >= minCompressed {
		packed, err := compress(append(make([]byte, 0, atRecords+len(data)/2), data[:atRecords]...), data[atRecords:], compression)
		if err != nil {
			return nil, err
		}
		if len(packed) < len(data) {
			data = packed
			be.PutUint32(data, uint32(len(data)-4))
			be.PutUint32(data[atLength:], uint32(len(data)-atLength-4))
			be.PutUint16(data[atAttributes:], uint16(compression))
		}
	}
	if at.producer >= 0 {
		be.PutUint64(data[atProducer:], uint64(at.producer))
		be.PutUint16(data[atProducer+8:], uint16(at.epoch))
		be.PutUint32(data[atProducer+10:], uint32(at.next))
	}
	be.PutUint32(data[atChecksum:], crc32.Checksum(data[atAttributes:], castagnoli))
	return data, nil
}

// quickZstd serves all partitions. kafka-go's own makes an encoder of megabytes for each write in
// flight, at a level that takes more time than all the rest of a worker.
var quickZstd = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
})

// compress appends to head.
func compress(head, data []byte, compression kafka.Compression) ([]byte, error) {
	if compression == kafka.Zstd {
		encoder, err := quickZstd()
		if err != nil {
			return nil, err
		}
		return encoder.EncodeAll(data, head), nil
	}
	packed := bytes.NewBuffer(head)
	w := compression.Codec().NewWriter(packed)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}

type recordReader struct {
	rest    []Record
	current kafka.Record
}

func (r *recordReader) ReadRecord() (*kafka.Record, error) {
	if len(r.rest) == 0 {
		return nil, io.EOF
	}
	next := r.rest[0]
	r.rest, r.current = r.rest[1:], kafka.Record{Key: kafka.NewBytes(next.Key), Value: kafka.NewBytes(next.Value), Headers: next.Headers, Time: next.Time}
	return &r.current, nil
}
