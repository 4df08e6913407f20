package kafkabroker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// encodeBatch has franz-go encode one record at base, in a batch that spans that many offsets.
func encodeBatch(base int64, span int32, attributes int16) []byte {
	r := kmsg.Record{TimestampDelta: 5, Key: []byte("k"), Headers: []kmsg.Header{{Key: "h", Value: []byte("v")}}}
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	data := (&kmsg.RecordBatch{
		FirstOffset: base, Magic: 2, Attributes: attributes, LastOffsetDelta: span - 1,
		FirstTimestamp: 1000, MaxTimestamp: 2000, NumRecords: 1, Records: r.AppendTo(nil),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], castagnoli))
	return data
}

func chunkOf(batches []byte) chunk {
	p := kmsg.NewFetchResponseTopicPartition()
	p.RecordBatches = batches
	return readChunk(p)
}

func TestReadChunk(t *testing.T) {
	good, later := encodeBatch(10, 5, 0), encodeBatch(15, 1, 0)
	changed := func(data []byte, at int, to byte) []byte {
		data = bytes.Clone(data)
		data[at] = to
		return data
	}
	for name, test := range map[string]struct {
		data         []byte
		next, millis int64
		err          error
	}{
		"compacted tail":        {data: good, next: 15, millis: 1005},
		"log append time":       {data: encodeBatch(10, 1, int16(logAppendTime)), next: 11, millis: 2000},
		"last batch cut short":  {data: append(bytes.Clone(good), later[:30]...), next: 15, millis: 1005},
		"only batch cut short":  {data: good[:8]},
		"later batch corrupted": {data: append(bytes.Clone(good), changed(later, 62, 9)...), next: 15, millis: 1005},
		"first batch corrupted": {data: append(changed(good, 62, 9), later...), err: errUnreadable},
		"format 1":              {data: changed(good, 16, 1), err: errUnreadable},
	} {
		got, millis := chunkOf(test.data), int64(0)
		var err error
		for _, b := range got.batches {
			for r, recordErr := range b.records(0) {
				millis, err = r.millis, errors.Join(err, recordErr)
			}
		}
		if err != nil || got.next.offset != test.next || millis != test.millis || !errors.Is(got.err, test.err) {
			t.Errorf("%s: next %d, time %d, %v, %v", name, got.next.offset, millis, got.err, err)
		}
	}
}

func TestCacheStaysBoundedAndTrue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newBatchCache(2, 1000)
		for range 100 {
			shard, offset := rapid.IntRange(0, 1).Draw(t, "shard"), rapid.Int64Range(0, 99).Draw(t, "offset")
			base := offset / 5 * 5
			c.put(shard, 7, chunk{batches: []batch{{base: base, next: base + 5, count: 5, data: make([]byte, base)}}})
			if b, ok := c.get(shard, 7, offset); !ok || b.base != base || c.size > c.capacity {
				t.Fatalf("offset %d is in batch %d, %v; the cache holds %d bytes", offset, b.base, ok, c.size)
			}
			if _, ok := c.get(shard, 8, offset); ok {
				t.Fatal("served from another log")
			}
		}
		c.dropBefore(0, 100)
		if c.dropFrom(1, 0); c.size != 0 {
			t.Fatalf("an empty cache holds %d bytes", c.size)
		}
	})
}

func FuzzBatches(f *testing.F) {
	f.Add(encodeBatch(0, 1, 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		size := 0
		for _, b := range chunkOf(data).batches {
			size += len(b.data)
		}
		if size > len(data) {
			t.Fatalf("%d bytes of batches from %d", size, len(data))
		}
	})
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add("weir1:2a/3", int64(42), 3)
	f.Fuzz(func(t *testing.T, foreign string, id int64, era int) {
		readMetadata(foreign, id)
		if got, same := readMetadata(commitMetadata(id, era), id); !same || got != max(era, 0) {
			t.Fatalf("era %d of topic %d reads as %d, %v", era, id, got, same)
		}
	})
}

func FuzzRecords(f *testing.F) {
	f.Add(encodeBatch(0, 1, 0)[61:], int32(1))
	f.Fuzz(func(t *testing.T, data []byte, count int32) {
		size := 0
		for r, err := range (batch{data: data, count: count}).records(0) {
			if err != nil && !errors.Is(err, errUnreadable) {
				t.Fatal(err)
			}
			size += len(r.key) + len(r.value)
		}
		if size > len(data) {
			t.Fatalf("%d bytes of records from %d", size, len(data))
		}
	})
}
