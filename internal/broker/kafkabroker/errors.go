package kafkabroker

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
)

const (
	fixACLs     = "grant the ACLs in docs/kafka.md; weir doctor names those that are missing"
	fixCreation = "set WEIR_KAFKA_TOPIC_CONFIG and WEIR_KAFKA_REPLICATION_FACTOR to what the cluster allows, or create the topic yourself"
)

// remedies are for the answers that only an operator can change.
var remedies = map[kafka.Error]string{
	kafka.TopicAuthorizationFailed:   fixACLs,
	kafka.ClusterAuthorizationFailed: fixACLs,
	kafka.GroupAuthorizationFailed:   "grant the ACLs in docs/kafka.md on WEIR_KAFKA_GROUP",
	kafka.InconsistentGroupProtocol:  "another program uses WEIR_KAFKA_GROUP: give Weir a group of its own",
	kafka.InvalidSessionTimeout:      "set WEIR_KAFKA_SESSION_TIMEOUT between the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms",
	kafka.InvalidTopic:               "check the names in WEIR_KAFKA_TOPICS, WEIR_KAFKA_INBOX_TOPIC and WEIR_DELAY_TOPIC",
	kafka.PolicyViolation:            fixCreation,
	kafka.InvalidConfiguration:       fixCreation,
}

func setupError(format string, args ...any) error {
	return &broker.SetupError{Err: fmt.Errorf(format, args...)}
}

// diagnose turns an operator's mistake into a SetupError that says how to mend it.
func diagnose(err error) error {
	if err == nil || kafkawire.IsSetup(err) {
		return err
	}
	if code, ok := errors.AsType[kafka.Error](err); ok && remedies[code] != "" {
		return setupError("%s: %w", remedies[code], err)
	}
	if errors.Is(err, kafkawire.ErrUnsupported) {
		return setupError("WEIR_KAFKA_BROKERS: %w", err)
	}
	return err
}

func retry[T any](ctx context.Context, again func(error) bool, try func() (T, error)) (T, error) {
	result, err := kafkawire.Retry(ctx, again, try)
	return result, diagnose(err)
}

// persist is retry for a call with no result.
func persist(ctx context.Context, again func(error) bool, try func() error) error {
	_, err := retry(ctx, again, func() (struct{}, error) { return struct{}{}, try() })
	return err
}
