package kafkawire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/wait"
)

const (
	// patience is how long a call keeps trying through an election or a restart.
	patience = 4 * time.Second
	// RetryPause is the time between its tries.
	RetryPause = 100 * time.Millisecond
)

var (
	// ErrMalformed is an answer that breaks the protocol.
	ErrMalformed = errors.New("malformed data from Kafka")
	// ErrUnsupported is a request that the broker has in no version that Weir can use.
	ErrUnsupported = errors.New("the brokers lack a request that Weir needs")
)

// ErrOffsetNotAvailable has the words that kafka-go lacks for that code.
var ErrOffsetNotAvailable = fmt.Errorf("%wa new leader has yet to catch up", kafka.OffsetNotAvailable)

// Code returns the error that a response's code stands for, or nil.
func Code(code int16) error {
	switch code {
	case 0:
		return nil
	case int16(kafka.OffsetNotAvailable):
		return ErrOffsetNotAvailable
	}
	return kafka.Error(code)
}

func codeOf(err error) kafka.Error {
	code, ok := errors.AsType[kafka.Error](err)
	if err != nil && !ok {
		return kafka.Unknown
	}
	return code
}

// IsAny reports whether err is one of the targets.
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// HungUp reports whether the broker closed the connection.
func HungUp(err error) bool {
	return IsAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

// IsSetup reports whether only an operator can mend err.
func IsSetup(err error) bool {
	_, ok := errors.AsType[*broker.SetupError](err)
	return ok
}

// notSentError is a failure before the first byte of a request was written.
type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

func notSent(err error) error { return notSentError{err} }

// wasNotSent knows the errors of a Cluster, and of kafka-go's own Transport.
func wasNotSent(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return true
	}
	_, ok := errors.AsType[notSentError](err)
	return ok || isUnrouted(err)
}

func isUnrouted(err error) bool {
	return IsAny(err, protocol.ErrNoTopic, protocol.ErrNoPartition, protocol.ErrNoLeader, kafka.BrokerNotAvailable)
}

// Passing reports whether the same request may well succeed in a moment.
func Passing(err error) bool {
	if err == nil || IsSetup(err) {
		return false
	}
	if code, ok := errors.AsType[kafka.Error](err); ok && (code.Temporary() || code == kafka.ReplicaNotAvailable) {
		return true
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || isUnrouted(err) || HungUp(err)
}

// Retry repeats try while again accepts its error, for a few seconds at most.
func Retry[T any](ctx context.Context, again func(error) bool, try func() (T, error)) (T, error) {
	deadline := time.Now().Add(patience)
	for {
		result, err := try()
		if err == nil || !again(err) || time.Now().After(deadline) {
			return result, err
		}
		if !wait.For(ctx, RetryPause) {
			return result, fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}

// setupError fills the variables' prefix in for each $.
func (c *Cluster) setupError(remedy string, cause error) error {
	remedy = strings.ReplaceAll(remedy, "$", c.Variables)
	if cause == nil {
		return &broker.SetupError{Err: errors.New(remedy)}
	}
	return &broker.SetupError{Err: fmt.Errorf("%s: %w", remedy, cause)}
}

// explain says what to change when connecting failed through an operator's mistake.
func (c *Cluster) explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plainText := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case IsSetup(err):
	case untrusted:
		return c.setupError("the broker's certificate is not trusted: check $TLS_CA and the names in $BROKERS", err)
	case plainText:
		return c.setupError("the listener in $BROKERS does not speak TLS: check $TLS", err)
	case op != nil && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate"):
		return c.setupError("the broker wants a client certificate that it trusts: check $TLS_CERT and $TLS_KEY", err)
	case errors.Is(err, kafka.SASLAuthenticationFailed) && c.SASL == "oauthbearer":
		return c.setupError("Kafka refused the SASL token: check the $OAUTH_ variables", err)
	case errors.Is(err, kafka.SASLAuthenticationFailed):
		return c.setupError("Kafka refused the SASL user or password: check $USER and $PASSWORD", err)
	case errors.Is(err, kafka.UnsupportedSASLMechanism):
		return c.setupError("set $SASL to a mechanism that the brokers enable", err)
	case errors.Is(err, kafka.IllegalSASLState):
		return c.setupError("$SASL does not match the listener in $BROKERS", err)
	}
	return err
}

// ExplainHangUp is for a client's first requests, when a wrong listener is the likely cause.
func (c *Cluster) ExplainHangUp(err error) error {
	if HungUp(err) && !IsSetup(err) {
		return fmt.Errorf("%w (a broker also hangs up when %[2]sTLS or %[2]sSASL does not match its listener)", err, c.Variables)
	}
	return err
}
