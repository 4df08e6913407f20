package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/deletegroups"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// group talks to the consumer group's coordinator.
type group struct {
	cluster     cluster
	name        string
	coordinator atomic.Pointer[string] // its address
}

// seat is a member's place in one generation of the group.
type seat struct {
	member     string
	generation int32
}

// noSeat commits for a group that has no members.
var noSeat = seat{generation: -1}

// atCoordinator makes one request, and looks the coordinator up again if that fails on the way.
func (g *group) atCoordinator(ctx context.Context, request func(kafkawire.Route) error) error {
	address := g.coordinator.Load()
	if address == nil {
		found, err := kafkawire.Call[*findcoordinator.Response](ctx, g.cluster.Cluster, kafkawire.AnyBroker, &findcoordinator.Request{Key: g.name})
		if err == nil {
			err = kafkawire.Code(found.ErrorCode)
		}
		if err != nil {
			return fmt.Errorf("find the coordinator of group %q: %w", g.name, err)
		}
		address = new(net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port))))
		g.coordinator.Store(address)
	}
	err := request(kafkawire.To(*address, kafkawire.Group))
	if kafkawire.Passing(err) || errors.Is(err, context.DeadlineExceeded) {
		g.coordinator.CompareAndSwap(address, nil)
	}
	return err
}

// ask sends one request to the coordinator. code picks the error out of the response, which is returned with it.
func ask[R protocol.Message](ctx context.Context, g *group, wait time.Duration, req protocol.Message, code func(R) int16) (res R, err error) {
	err = g.atCoordinator(ctx, func(to kafkawire.Route) (err error) {
		if res, err = kafkawire.Call[R](ctx, g.cluster.Cluster, to.Waiting(wait), req); err != nil {
			return err
		}
		return kafkawire.Code(code(res))
	})
	if err != nil {
		err = fmt.Errorf("%s in group %q: %w", req.ApiKey(), g.name, err)
	}
	return res, err
}

// unseated reports whether the group has moved on from the seat that a request named.
func unseated(err error) bool {
	return kafkawire.IsAny(err, kafka.RebalanceInProgress, kafka.IllegalGeneration, kafka.UnknownMemberId, kafka.MemberIDRequired)
}

// movedOn reports whether the coordinator may well answer at once on another connection.
func movedOn(err error) bool {
	return kafkawire.HungUp(err) || errors.Is(err, kafka.NotCoordinatorForGroup)
}

// checkMembers names a consumer of Kafka 4's group protocol that is in the group. Kafka refuses
// other consumers, since they lack Weir's assignor. For this kind it converts the group, and gives it partitions.
func (g *group) checkMembers(ctx context.Context) error {
	const ofNewProtocol = 1
	req := &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{g.name}}
	var strangers []string
	// Older brokers and classic groups give an error here, and reading reports a coordinator that does not answer.
	_ = g.atCoordinator(ctx, func(to kafkawire.Route) error {
		ctx, cancel := context.WithTimeout(ctx, farewell)
		defer cancel()
		res, err := kafkawire.CallRaw[*kmsg.ConsumerGroupDescribeResponse](ctx, g.cluster.Cluster, to, req, 1)
		if err != nil || len(res.Groups) != 1 {
			return err
		}
		for _, m := range res.Groups[0].Members {
			if m.MemberType == ofNewProtocol {
				strangers = append(strangers, fmt.Sprintf("%.100q at %s", m.ClientID, strings.TrimPrefix(m.ClientHost, "/")))
			}
		}
		return kafkawire.Code(res.Groups[0].ErrorCode)
	})
	if len(strangers) > 0 {
		return fmt.Errorf("group %q has a consumer that is no worker and takes its messages: stop the client %s, or give it a group of its own",
			g.name, strings.Join(strangers[:min(len(strangers), 5)], ", "))
	}
	return nil
}

func (g *group) delete(ctx context.Context) error {
	_, err := retry(ctx, kafkawire.Passing, func() (*deletegroups.Response, error) {
		return ask(ctx, g, 0, &deletegroups.Request{GroupIDs: []string{g.name}}, func(res *deletegroups.Response) int16 {
			if len(res.Responses) != 1 {
				return int16(kafka.Unknown)
			}
			return res.Responses[0].ErrorCode
		})
	})
	switch {
	case errors.Is(err, kafka.GroupIdNotFound):
		return nil
	case errors.Is(err, kafka.NonEmptyGroup):
		return g.inUse(err)
	}
	return err
}

func (g *group) inUse(err error) error {
	return fmt.Errorf("group %q has members: stop every worker, and wait out the session time-out if one crashed: %w", g.name, err)
}
