package kafkawire

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/deletetopics"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// brokerTimeout is how long a broker may wait for its replicas or its controller, so that it answers within requestTimeout.
const brokerTimeout = requestTimeout / 2

// Call sends a request that kafka-go encodes. It tries once.
func Call[R protocol.Message](ctx context.Context, c *Cluster, to Route, req protocol.Message) (res R, err error) {
	err = c.send(ctx, to, func(cn *conn) error {
		msg, err := cn.call(req)
		if produced, ok := msg.(*produce.Response); ok {
			cn.throttle = time.Duration(produced.ThrottleTimeMs) * time.Millisecond
		}
		res, _ = msg.(R)
		return err
	})
	if err != nil {
		err = fmt.Errorf("%s request: %w", req.ApiKey(), err)
	}
	return res, err
}

// CallRaw sends a request that kafka-go lacks, in a version from oldest up to the request's own. It tries once.
func CallRaw[R kmsg.Response](ctx context.Context, c *Cluster, to Route, req kmsg.Request, oldest int16) (res R, err error) {
	err = c.send(ctx, to, func(cn *conn) error {
		msg, err := cn.callRaw(req, oldest)
		res, _ = msg.(R)
		return err
	})
	if err != nil {
		err = fmt.Errorf("%s request: %w", kmsg.NameForKey(req.Key()), err)
	}
	return res, err
}

// Offers connects, and fails if the broker lacks that request.
func (c *Cluster) Offers(ctx context.Context, key kmsg.Key) error {
	return c.send(ctx, AnyBroker, func(cn *conn) error {
		_, err := cn.version(protocol.ApiKey(key), 0, key.Request().MaxVersion())
		return err
	})
}

// RoundTrip lets a kafka.Client look topics up, create and delete them, and send raw batches.
func (c *Cluster) RoundTrip(ctx context.Context, _ net.Addr, req protocol.Message) (protocol.Message, error) {
	switch req := req.(type) {
	case *metadata.Request:
		return c.metadataResponse(ctx, req.TopicNames)
	case *rawproduce.Request:
		req.Timeout = Millis(brokerTimeout)
		return c.produce(ctx, req)
	case *createtopics.Request:
		req.TimeoutMs = Millis(brokerTimeout)
		return Call[protocol.Message](ctx, c, c.toController(), req)
	case *deletetopics.Request:
		req.TimeoutMs = Millis(brokerTimeout)
		return Call[protocol.Message](ctx, c, c.toController(), req)
	}
	return Call[protocol.Message](ctx, c, AnyBroker, req)
}

// produce takes a request for one partition, as kafka.Client makes them.
func (c *Cluster) produce(ctx context.Context, req *rawproduce.Request) (*produce.Response, error) {
	p := Partition{req.Topics[0].Topic, req.Topics[0].Partitions[0].Partition}
	leader, err := c.Leader(ctx, p)
	if err != nil {
		return nil, notSent(err)
	}
	res, err := Call[*produce.Response](ctx, c, To(leader.Address, Write), req)
	if err != nil || len(res.Topics) == 1 && len(res.Topics[0].Partitions) == 1 && Passing(Code(res.Topics[0].Partitions[0].ErrorCode)) {
		c.Forget(p.Topic)
	}
	return res, err
}

// Millis is a time as requests carry it.
func Millis(d time.Duration) int32 { return int32(d.Milliseconds()) }
