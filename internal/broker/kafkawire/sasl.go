package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

// refusedAfter is how many sign-ins must be cut off, with none ever accepted, to count as a
// refusal. Apache Kafka answers a wrong password, but some of its kind just hang up.
const refusedAfter = 3

func (c *Cluster) signIn(ctx context.Context, cn *conn) error {
	secret, err := c.Credential(ctx)
	if err != nil {
		return err
	}
	mechanism, err := c.mechanism(secret)
	if err != nil {
		return err
	}
	err = cn.within(ctx, requestTimeout, func() error { return cn.authenticate(ctx, mechanism) })
	switch {
	case err == nil:
		c.signedIn.Store(true)
	case HungUp(err) && !c.signedIn.Load() && c.hangUps.Add(1) >= refusedAfter:
		return fmt.Errorf("%w: %w", kafka.SASLAuthenticationFailed, err)
	}
	return err
}

func (c *Cluster) mechanism(secret string) (sasl.Mechanism, error) {
	var hash scram.Algorithm
	switch c.SASL {
	case "plain":
		return plain.Mechanism{Username: c.User, Password: secret}, nil
	case "oauthbearer":
		return bearer{secret, c.Extensions}, nil
	case "scram-sha-256":
		hash = scram.SHA256
	case "scram-sha-512":
		hash = scram.SHA512
	default:
		return nil, kafka.UnsupportedSASLMechanism
	}
	mechanism, err := scram.Mechanism(hash, c.User, secret)
	if err != nil {
		// The library's error quotes the password.
		return nil, c.setupError("$USER or $PASSWORD has a character that SCRAM forbids", nil)
	}
	return mechanism, nil
}

func (cn *conn) authenticate(ctx context.Context, mechanism sasl.Mechanism) error {
	began := time.Now()
	msg, err := cn.call(&saslhandshake.Request{Mechanism: mechanism.Name()})
	if err != nil {
		return err
	}
	if res := msg.(*saslhandshake.Response); res.ErrorCode != 0 {
		return fmt.Errorf("the listener enables %q: %w", res.Mechanisms, Code(res.ErrorCode))
	}
	steps, say, err := mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		if msg, err = cn.call(&saslauthenticate.Request{AuthBytes: say}); err != nil {
			return err
		}
		res := msg.(*saslauthenticate.Response)
		if res.ErrorCode != 0 {
			return fmt.Errorf("%w: %.200q", Code(res.ErrorCode), res.ErrorMessage)
		}
		// A broker hangs up at the first request after the session's end.
		if lifetime := time.Duration(res.SessionLifetimeMs) * time.Millisecond; lifetime > 0 {
			cn.renewAt = began.Add(lifetime / 4 * 3)
		}
		done, say, err = steps.Next(ctx, res.AuthBytes)
	}
	return err
}

// bearer is OAUTHBEARER, of RFC 7628.
type bearer struct {
	token      string
	extensions map[string]string
}

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(context.Context) (sasl.StateMachine, []byte, error) {
	if strings.ContainsFunc(b.token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, nil, errors.Join(kafka.SASLAuthenticationFailed, errors.New("a token is one word of ASCII, with no Bearer in front"))
	}
	say := "n,,\x01auth=Bearer " + b.token + "\x01"
	for _, name := range slices.Sorted(maps.Keys(b.extensions)) {
		say += name + "=" + b.extensions[name] + "\x01"
	}
	return b, []byte(say + "\x01"), nil
}

// Next takes any challenge as the broker's reason for refusing the token.
func (bearer) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("%w: %.200q", kafka.SASLAuthenticationFailed, challenge)
	}
	return true, nil, nil
}
