package kafkabroker

import (
	"context"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// kafka-go knows DeleteRecords by its key only.
func init() { protocol.Register(&deleteRequest{}, &deleteResponse{}) }

type deleteRequest struct {
	Topics    []deleteTopic `kafka:"min=v0,max=v1"`
	TimeoutMs int32         `kafka:"min=v0,max=v1"`
}

type deleteTopic struct {
	Name       string            `kafka:"min=v0,max=v1"`
	Partitions []deletePartition `kafka:"min=v0,max=v1"`
}

type deletePartition struct {
	Index  int32 `kafka:"min=v0,max=v1"`
	Offset int64 `kafka:"min=v0,max=v1"`
}

type deleteResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v0,max=v1"`
	Topics         []struct {
		Name       string `kafka:"min=v0,max=v1"`
		Partitions []struct {
			Index        int32 `kafka:"min=v0,max=v1"`
			LowWatermark int64 `kafka:"min=v0,max=v1"`
			ErrorCode    int16 `kafka:"min=v0,max=v1"`
		} `kafka:"min=v0,max=v1"`
	} `kafka:"min=v0,max=v1"`
}

func (*deleteRequest) ApiKey() protocol.ApiKey  { return protocol.DeleteRecords } //nolint:revive // kafka-go's name
func (*deleteResponse) ApiKey() protocol.ApiKey { return protocol.DeleteRecords } //nolint:revive // kafka-go's name

// deleteRecords removes the partition's records before below, which must not be negative: -1 means all.
func (c *cluster) deleteRecords(ctx context.Context, p partition, below int64) error {
	res, err := call[*deleteResponse](ctx, c, toLeader(p), 0, &deleteRequest{
		Topics:    []deleteTopic{{p.topic, []deletePartition{{p.index, below}}}},
		TimeoutMs: millis(requestTimeout / 2),
	})
	if err != nil {
		return err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return errMalformed
	}
	return codeError(res.Topics[0].Partitions[0].ErrorCode)
}

// toLeader routes to the partition's leader, as a fetch of it would go.
func toLeader(p partition) route {
	topic := fetch.RequestTopic{Topic: p.topic, Partitions: []fetch.RequestPartition{{Partition: p.index}}}
	return (&fetch.Request{Topics: []fetch.RequestTopic{topic}}).Broker
}
