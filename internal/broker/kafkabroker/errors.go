package kafkabroker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/wait"
)

const (
	// patience is how long a call keeps trying through an election or a restart.
	patience   = 4 * time.Second
	retryPause = 100 * time.Millisecond
)

// remedies are for the answers that only an operator can change.
var remedies = map[kafka.Error]string{
	kafka.SASLAuthenticationFailed:   "Kafka refused the SASL user or password: check WEIR_KAFKA_USER and WEIR_KAFKA_PASSWORD",
	kafka.UnsupportedSASLMechanism:   "set WEIR_KAFKA_SASL to a mechanism that the brokers enable",
	kafka.IllegalSASLState:           "WEIR_KAFKA_SASL does not match the listener in WEIR_KAFKA_BROKERS",
	kafka.TopicAuthorizationFailed:   "grant WEIR_KAFKA_USER the topic ACLs in docs/kafka.md",
	kafka.ClusterAuthorizationFailed: "grant WEIR_KAFKA_USER the ACLs in docs/kafka.md",
	kafka.GroupAuthorizationFailed:   "grant WEIR_KAFKA_USER the ACLs in docs/kafka.md on WEIR_KAFKA_GROUP",
	kafka.InconsistentGroupProtocol:  "another program uses WEIR_KAFKA_GROUP: give Weir a group of its own",
	kafka.InvalidSessionTimeout:      "set WEIR_LEASE_TTL between the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms",
	kafka.InvalidTopic:               "check the names in WEIR_KAFKA_TOPICS, WEIR_DELAY_TOPIC and WEIR_POOL",
	kafka.PolicyViolation:            "the cluster's policy forbids this: create the topics as docs/kafka.md shows",
	kafka.InvalidConfiguration:       "the cluster refuses Weir's topic settings: create the topics as docs/kafka.md shows",
}

func setupError(format string, args ...any) error {
	return &broker.SetupError{Err: fmt.Errorf(format, args...)}
}

func isSetup(err error) bool {
	_, ok := errors.AsType[*broker.SetupError](err)
	return ok
}

// diagnose turns an operator's mistake into a SetupError that says how to mend it.
func diagnose(err error) error {
	if err == nil || isSetup(err) {
		return err
	}
	if code, ok := errors.AsType[kafka.Error](err); ok && remedies[code] != "" {
		return setupError("%s: %w", remedies[code], err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return setupError("the broker's certificate is not trusted: check WEIR_KAFKA_TLS_CA and the names in WEIR_KAFKA_BROKERS: %w", err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return setupError("the listener in WEIR_KAFKA_BROKERS does not speak TLS: check WEIR_KAFKA_TLS: %w", err)
	}
	return err
}

func codeError(code int16) error {
	if code == 0 {
		return nil
	}
	return kafka.Error(code)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func hungUp(err error) bool {
	return isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

// misrouted reports whether a request failed to reach a partition's leader.
func misrouted(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return true
	}
	return isAny(err, protocol.ErrNoTopic, protocol.ErrNoPartition, protocol.ErrNoLeader,
		kafka.NotLeaderForPartition, kafka.LeaderNotAvailable, kafka.UnknownTopicOrPartition, kafka.BrokerNotAvailable)
}

// passing reports whether the same request may well succeed in a moment.
func passing(err error) bool {
	if isSetup(err) {
		return false
	}
	if code, ok := errors.AsType[kafka.Error](err); ok && code.Temporary() {
		return true
	}
	return misrouted(err) || hungUp(err) || isAny(err, kafka.OffsetNotAvailable, kafka.ReplicaNotAvailable)
}

// retry repeats try while again accepts its error, for at most patience.
func retry[T any](ctx context.Context, again func(error) bool, try func() (T, error)) (T, error) {
	deadline := time.Now().Add(patience)
	for {
		result, err := try()
		if err == nil || !again(err) || time.Now().After(deadline) {
			return result, diagnose(err)
		}
		if !wait.For(ctx, retryPause) {
			return result, fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}
