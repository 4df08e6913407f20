package kafkabroker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/weir/weir/internal/config/settings"
)

const (
	clientID = "weir"
	// requestTimeout bounds one request, apart from the time that it asks the broker to wait.
	requestTimeout = 15 * time.Second
	// metadataTTL is how long a moved leader can go unnoticed: kafka-go refreshes on a timer only.
	// It is also kafka-go's time-out for that refresh, so it cannot be much shorter.
	metadataTTL = time.Second
)

// NewClient returns a client for the cluster, without connecting. Its Transport is a
// *kafka.Transport, whose CloseIdleConnections releases it. Until that Transport's MetadataTopics
// is set, it keeps reloading the metadata of every topic in the cluster.
func NewClient(s settings.Kafka) (*kafka.Client, error) {
	transport, err := newTransport(s)
	if err != nil {
		return nil, err
	}
	return clientOn(transport, s), nil
}

func clientOn(transport *kafka.Transport, s settings.Kafka) *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(s.Brokers...), Timeout: requestTimeout, Transport: transport}
}

func newTransport(s settings.Kafka) (*kafka.Transport, error) {
	if len(s.Brokers) == 0 {
		return nil, setupError("WEIR_KAFKA_BROKERS is empty: list at least one host:port")
	}
	mechanism, err := newMechanism(s)
	if err != nil {
		return nil, err
	}
	return &kafka.Transport{ClientID: clientID, MetadataTTL: metadataTTL, TLS: s.TLS, SASL: mechanism}, nil
}

func newMechanism(s settings.Kafka) (sasl.Mechanism, error) {
	var hash scram.Algorithm
	switch s.SASL {
	case "":
		return nil, nil
	case "plain":
		return plain.Mechanism{Username: s.User, Password: string(s.Password)}, nil
	case "scram-sha-256":
		hash = scram.SHA256
	case "scram-sha-512":
		hash = scram.SHA512
	default:
		return nil, setupError("WEIR_KAFKA_SASL is %q: use plain, scram-sha-256 or scram-sha-512", s.SASL)
	}
	mechanism, err := scram.Mechanism(hash, s.User, string(s.Password))
	if err != nil {
		// The library's error quotes the password.
		return nil, setupError("WEIR_KAFKA_USER or WEIR_KAFKA_PASSWORD has a character that SCRAM forbids")
	}
	return mechanism, nil
}

// logins counts SASL exchanges, since some brokers refuse a password by hanging up.
type logins struct {
	sasl.Mechanism
	started  atomic.Int64
	accepted atomic.Bool
}

// Start implements sasl.Mechanism.
func (l *logins) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	l.started.Add(1)
	steps, first, err := l.Mechanism.Start(ctx)
	return login{steps, l}, first, err
}

// explain marks a hang-up as a refusal once several exchanges have started and none has ever finished.
func (l *logins) explain(err error) error {
	if l != nil && hungUp(err) && l.started.Load() >= 6 && !l.accepted.Load() {
		return fmt.Errorf("%w: %w", kafka.SASLAuthenticationFailed, err)
	}
	return err
}

type login struct {
	sasl.StateMachine
	logins *logins
}

func (l login) Next(ctx context.Context, challenge []byte) (bool, []byte, error) {
	done, answer, err := l.StateMachine.Next(ctx, challenge)
	if done && err == nil {
		l.logins.accepted.Store(true)
	}
	return done, answer, err
}
