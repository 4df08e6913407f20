package kafkabroker

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/message"
)

const (
	// envelopeHeader holds a delay record's envelope in base64, which keeps terminals sane.
	envelopeHeader = "Weir-Envelope"
	// A reader gets whole batches, so one that mixes tenants is kept small. Each costs the writer a
	// round trip, so one tenant's run may be longer.
	mixedBatchBytes = 32 << 10
	runBatchBytes   = 256 << 10
	// recordOverhead bounds a record's framing, with its header's name.
	recordOverhead = 64
	cacheBytes     = 24 << 20
)

type delayLog struct {
	*topicLog
	maxBatch int
}

func (d *delayLog) PerTenant() bool { return false }

func (d *delayLog) Append(ctx context.Context, shard int, records []broker.Record) (int64, []int64, error) {
	// A produce names its topic by name only, so the offsets count only if the id is the same
	// before and after. The first id may be old, hence the second try.
	before, err := d.identity(ctx, time.Minute)
	if err != nil {
		return 0, nil, err
	}
	for range 2 {
		offsets, err := d.store(ctx, shard, records)
		if err != nil {
			return 0, nil, err
		}
		after, err := d.identity(ctx, 0)
		if err != nil {
			return 0, nil, err
		}
		if after == before {
			return after, offsets, nil
		}
		before = after
	}
	return 0, nil, fmt.Errorf("topic %q was recreated during an append", d.topic)
}

func (d *delayLog) store(ctx context.Context, shard int, records []broker.Record) ([]int64, error) {
	offsets := make([]int64, 0, len(records))
	for len(records) > 0 {
		some := records[:batchLength(records, d.maxBatch)]
		batch := make([]kafkawire.Record, len(some))
		for i, r := range some {
			batch[i] = delayRecord(r)
		}
		base, err := d.produce(ctx, shard, batch, d.maxBatch) // as if full, so that it is joined with no other
		if err != nil {
			return nil, err
		}
		if base < 0 {
			return nil, fmt.Errorf("%q took a repeated batch without saying where it is", d.partition(shard))
		}
		d.cache.dropFrom(shard, base)
		if len(offsets) > 0 && base <= offsets[len(offsets)-1] {
			return nil, fmt.Errorf("%q lost its tail during an append", d.partition(shard))
		}
		for i := range some {
			offsets = append(offsets, base+int64(i))
		}
		records = records[len(some):]
	}
	return offsets, nil
}

// batchLength says how many of the records go in the next batch: at least one.
func batchLength(records []broker.Record, limit int) int {
	size := 0
	for i, r := range records {
		if r.Tenant != records[0].Tenant {
			limit = min(limit, mixedBatchBytes)
		}
		size += recordOverhead + len(r.Tenant) + base64.StdEncoding.EncodedLen(len(r.Envelope)) + len(r.Body)
		if size > limit {
			return max(i, 1)
		}
	}
	return len(records)
}

func delayRecord(r broker.Record) kafkawire.Record {
	tenant, _ := message.SplitLane(r.Tenant)
	return kafkawire.Record{
		Key:     []byte(tenant),
		Value:   r.Body,
		Headers: []kafka.Header{{Key: envelopeHeader, Value: base64.StdEncoding.AppendEncode(nil, r.Envelope)}},
	}
}

func (d *delayLog) Read(ctx context.Context, shard int, lane string, offsets []int64) ([]broker.Record, error) {
	tenant, _ := message.SplitLane(lane)
	records := make([]broker.Record, len(offsets))
	err := d.lookUp(ctx, shard, offsets, func(i int, r record) {
		// Anything else at that offset means that the tenant's record is gone.
		if string(r.key) != tenant || len(r.headers) == 0 || r.headers[0].Name != envelopeHeader {
			return
		}
		if envelope, err := base64.StdEncoding.AppendDecode(nil, r.headers[0].Value); err == nil {
			records[i] = broker.Record{Tenant: lane, Envelope: envelope, Body: bytes.Clone(r.value)}
		}
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

func (d *delayLog) Trim(ctx context.Context, shard int, _ string, below broker.Position) error {
	return d.trim(ctx, shard, below)
}

func (d *delayLog) Survey(ctx context.Context, shard int) (broker.Position, []string, error) {
	d.cache.dropFrom(shard, 0) // the shard has had another owner
	id, held, err := d.survey(ctx, shard)
	return broker.Position{Log: id, Offset: held.end}, nil, err
}
