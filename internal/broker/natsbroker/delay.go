package natsbroker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/subject"
)

const (
	envelopeHeader = "Weir-Envelope"
	// appendWindow times a worker's shards stays below the 10,000 messages that a stream queues.
	appendWindow = 512
)

// delayLog keeps each tenant's records on one subject. All shards share the stream's offsets.
type delayLog struct {
	*logStream
	shards int
	// surveying is a lock over listing, which a caller can stop waiting for.
	surveying chan struct{}
	listing   listing
}

// listing is the tenants that had records at end or later, by shard.
type listing struct {
	begun   time.Time
	end     broker.Position
	records uint64
	tenants map[int][]string
}

func newDelayLog(shards int, stream *logStream) *delayLog {
	return &delayLog{logStream: stream, shards: shards, surveying: make(chan struct{}, 1)}
}

func (*delayLog) PerTenant() bool { return true }

func (d *delayLog) subject(tenant string) string { return d.prefix + subject.Token(tenant) }

// Append trusts the offsets only if the stream has the same identity before and after.
func (d *delayLog) Append(ctx context.Context, _ int, records []broker.Record) (int64, []int64, error) {
	for range 2 {
		before := d.seen.Load()
		offsets, err := d.publish(ctx, records)
		if err != nil {
			return 0, nil, fmt.Errorf("append to stream %s: %w", d.name, err)
		}
		info, err := d.streamInfo(ctx, d.name)
		if err != nil {
			return 0, nil, err
		}
		if now := d.see(info); before != nil && now == before.identity {
			return now, offsets, nil
		}
	}
	return 0, nil, fmt.Errorf("append to stream %s: %w", d.name, errRecreated)
}

func (d *delayLog) publish(ctx context.Context, records []broker.Record) ([]int64, error) {
	offsets, envelope := make([]int64, len(records)), []string{""}
	msg := &nats.Msg{Header: nats.Header{envelopeHeader: envelope}}
	err := d.run(ctx, pipeline{
		requests: len(records), window: appendWindow,
		request: func(i int) *nats.Msg {
			if i == 0 || records[i].Tenant != records[i-1].Tenant {
				msg.Subject = d.subject(records[i].Tenant)
			}
			envelope[0], msg.Data = base64.StdEncoding.EncodeToString(records[i].Envelope), records[i].Body
			return msg
		},
		reply: func(i int, msg *nats.Msg) (bool, error) {
			ack, err := parseAnswer(msg)
			if err == nil && ack.Stream != d.name {
				err = fmt.Errorf("stream %q took the record", ack.Stream)
			}
			offsets[i] = ack.Sequence
			return true, err
		},
	})
	for i := 1; err == nil && i < len(offsets); i++ {
		if offsets[i] <= offsets[i-1] {
			err = errors.New("records were stored out of order")
		}
	}
	return offsets, err
}

func (d *delayLog) Read(ctx context.Context, _ int, tenant string, offsets []int64) ([]broker.Record, error) {
	found, err := d.get(ctx, d.subject(tenant), offsets)
	if err != nil {
		return nil, err
	}
	records := make([]broker.Record, len(offsets))
	for i, offset := range offsets {
		record := found[offset]
		// Without an envelope it is someone else's record, so the one that had this offset is gone.
		if envelope, err := base64.StdEncoding.DecodeString(record.header.Get(envelopeHeader)); err == nil && len(envelope) > 0 {
			records[i] = broker.Record{Tenant: tenant, Envelope: envelope, Body: record.data}
		}
	}
	return records, nil
}

// Survey shares a listing between the calls that were waiting when it began.
func (d *delayLog) Survey(ctx context.Context, shard int) (broker.Position, []string, error) {
	called := time.Now()
	select {
	case d.surveying <- struct{}{}:
		defer func() { <-d.surveying }()
	case <-ctx.Done():
		return broker.Position{}, nil, ctx.Err()
	}
	if !d.listing.begun.After(called) {
		if err := d.list(ctx); err != nil {
			return broker.Position{}, nil, fmt.Errorf("survey stream %s: %w", d.name, err)
		}
	}
	return d.listing.end, slices.Clone(d.listing.tenants[shard]), nil
}

// list renews the listing, which takes one small request if the stream has not changed.
func (d *delayLog) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	begun := time.Now()
	stream, err := d.js.Stream(ctx, d.name)
	if err != nil {
		return err
	}
	end, records := d.end(stream.CachedInfo()), stream.CachedInfo().State.Msgs
	if end == d.listing.end && records == d.listing.records {
		d.listing.begun = begun
		return nil
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(d.subjects()))
	if err != nil {
		return err
	}
	tenants := map[int][]string{}
	for name := range info.State.Subjects {
		// A subject that Weir would not have written is not Weir's to trim.
		if lane, err := subject.Tenant(strings.TrimPrefix(name, d.prefix)); err == nil {
			tenant, _ := message.SplitLane(lane)
			shard := message.ShardOf(tenant, d.shards)
			tenants[shard] = append(tenants[shard], lane)
		}
	}
	d.listing = listing{begun: begun, end: end, records: records, tenants: tenants}
	return nil
}
