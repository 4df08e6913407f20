package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	errDisconnected = errors.New("the connection to NATS is down")
	errSilent       = errors.New("NATS stopped answering")
)

// client is a connection, with the calls that the jetstream package lacks or gets wrong.
type client struct {
	conn *nats.Conn
	js   jetstream.JetStream
	// release closes conn, unless it is the caller's own.
	release func()
	// api is the prefix of the JetStream API's subjects, with its dot.
	api string
	log *slog.Logger
	// spare holds mailboxes between pipelines. A new subscription costs the server as much as dozens of messages.
	spare chan *mailbox
}

// serverIs reports whether the connected server has at least version 2.minor.
func (c *client) serverIs(minor int) bool {
	var gotMajor, gotMinor int
	_, err := fmt.Sscanf(c.conn.ConnectedServerVersion(), "%d.%d", &gotMajor, &gotMinor)
	return err == nil && (gotMajor > 2 || gotMajor == 2 && gotMinor >= minor)
}

func (c *client) streamInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := c.js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("look up stream %s: %w", name, err)
	}
	return stream.CachedInfo(), nil
}

// refused reports whether the server turned a request down for good.
func refused(err error) bool {
	var api *jetstream.APIError
	return errors.As(err, &api) && api.Code != http.StatusServiceUnavailable &&
		(api.Code != http.StatusInternalServerError || api.ErrorCode == errCodeStreamInvalidConfig) &&
		api.Code != http.StatusTooManyRequests && api.ErrorCode != errCodeNoPeers
}

const (
	errCodeNoPeers             = 10005
	errCodeStreamInvalidConfig = 10052
	errCodeAckPendingExcess    = 10121
)

// Status codes of the replies that the server itself writes.
const (
	statusHeartbeat    = "100"
	statusExpired      = "408"
	statusConflict     = "409"
	statusNoResponders = "503"
)

// status means something only in a reply that is known not to be a stored message, since a
// producer can set the same header.
func status(msg *nats.Msg) string { return msg.Header.Get("Status") }
