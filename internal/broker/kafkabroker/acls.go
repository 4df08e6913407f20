package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker/kafkawire"
)

// operation is what an ACL allows. Brokers tell a user's as one bit each, from Kafka 2.3.
type operation = kafka.ACLOperationType

// ownTopicNeeds are the ACLs for the inbox and the delay topic, besides Create.
var ownTopicNeeds = []operation{
	kafka.ACLOperationTypeRead, kafka.ACLOperationTypeWrite, kafka.ACLOperationTypeDelete, kafka.ACLOperationTypeDescribeConfigs,
}

func lacking(allowed int32, needed ...operation) string {
	var names []string
	for _, op := range needed {
		if allowed&(1<<op) == 0 {
			names = append(names, op.String())
		}
	}
	return strings.Join(names, ", ")
}

// inspectACLs returns false if some are known to be missing.
func (in inspection) inspectACLs(ctx context.Context, role, topic string, needed ...operation) bool {
	allowed, err := retry(ctx, kafkawire.Passing, func() (int32, error) { return in.Operations(ctx, topic) })
	return in.judgeACLs(role, "topic "+topic, allowed, err, needed...)
}

func (in inspection) judgeACLs(role, resource string, allowed int32, err error, needed ...operation) bool {
	check := role + " ACLs"
	switch missing := lacking(allowed, needed...); {
	case err != nil || allowed < 0:
		in.Warn(check, "the broker does not show those on "+resource, "compare them with docs/kafka.md")
	case missing != "":
		in.failACL(role, missing, resource)
		return false
	default:
		in.OK(check, "enough on %s", resource)
	}
	return true
}

func (in inspection) failACL(role, operations, resource string) {
	in.Fail(role+" ACLs", fmt.Sprintf("the user lacks %s on %s", operations, resource), fmt.Sprintf("grant %s on %s", operations, resource))
}

// inspectGroupACLs returns false if the group cannot be read.
func (in inspection) inspectGroupACLs(ctx context.Context, g *group) bool {
	allowed, err := retry(ctx, kafkawire.Passing, func() (int32, error) { return g.operations(ctx) })
	if errors.Is(err, kafka.GroupAuthorizationFailed) {
		allowed, err = 0, nil
	}
	resource := "group " + g.name
	if err == nil && allowed >= 0 && lacking(allowed, kafka.ACLOperationTypeDelete) != "" {
		in.Warn("group ACLs", "the user lacks Delete on "+resource, "grant it before weir pool delete; workers do not need it")
	}
	return in.judgeACLs("group", resource, allowed, err, kafka.ACLOperationTypeRead)
}

func (g *group) operations(ctx context.Context) (allowed int32, err error) {
	// Later versions answer with an error for a group that does not exist yet.
	req := &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{g.name}, IncludeAuthorizedOperations: true}
	err = g.atCoordinator(ctx, func(to kafkawire.Route) error {
		res, err := kafkawire.CallRaw[*kmsg.DescribeGroupsResponse](ctx, g.cluster.Cluster, to, req, 3)
		if err != nil {
			return err
		}
		if len(res.Groups) != 1 {
			return kafkawire.ErrMalformed
		}
		allowed = res.Groups[0].AuthorizedOperations
		return kafkawire.Code(res.Groups[0].ErrorCode)
	})
	return allowed, err
}
