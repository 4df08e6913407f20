package kafkawire

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	dialTimeout = 5 * time.Second
	// greetTimeout bounds the TLS handshake and the first answer.
	greetTimeout = 10 * time.Second
	// MaxBytes is the size of the largest response, and of the largest record after decompression.
	MaxBytes = 256 << 20
	// A connection carries one request at a time and is closed after any error, so correlation ids
	// have nothing to tell apart.
	correlationID = 0
)

// conn is a connection to a broker, signed in.
type conn struct {
	*protocol.Conn
	socket            net.Conn
	address, clientID string
	versions          map[protocol.ApiKey]apiversions.ApiKeyResponse
	// renewAt is shortly before its SASL session ends; zero if that lasts.
	renewAt, usedAt time.Time
	// throttle is how long the last answer asked the client to wait.
	throttle time.Duration
}

func (c *Cluster) connect(ctx context.Context, address string) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stream := socket
	if c.TLS != nil {
		config := c.TLS()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialled
		}
		stream = tls.Client(socket, config)
	}
	cn := &conn{Conn: protocol.NewConn(stream, c.ClientID), socket: socket, address: address, clientID: c.ClientID}
	if err = cn.within(ctx, greetTimeout, cn.learnVersions); err == nil && c.SASL != "" {
		err = c.signIn(ctx, cn)
	}
	if err != nil {
		cn.Close()
		return nil, c.explain(fmt.Errorf("connect to %s: %w", address, err))
	}
	return cn, nil
}

// Close never waits, as a TLS farewell could.
func (cn *conn) Close() { _ = cn.socket.Close() }

// within ends talk's reads and writes after timeout, or with ctx.
func (cn *conn) within(ctx context.Context, timeout time.Duration, talk func() error) error {
	if err := cn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, cn.Close)
	err := talk()
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (cn *conn) learnVersions() error {
	msg, err := protocol.RoundTrip(cn.Conn, 0, correlationID, cn.clientID, &apiversions.Request{})
	if err != nil {
		return err
	}
	res := msg.(*apiversions.Response)
	cn.versions = map[protocol.ApiKey]apiversions.ApiKeyResponse{}
	for _, offer := range res.ApiKeys {
		cn.versions[protocol.ApiKey(offer.ApiKey)] = offer
	}
	return Code(res.ErrorCode)
}

// version returns the newest version from oldest to newest that the broker has.
func (cn *conn) version(key protocol.ApiKey, oldest, newest int16) (int16, error) {
	offer, ok := cn.versions[key]
	if !ok || offer.MaxVersion < oldest || offer.MinVersion > newest {
		return 0, fmt.Errorf("%w: %s", ErrUnsupported, kmsg.NameForKey(int16(key)))
	}
	return min(offer.MaxVersion, newest), nil
}

// call sends a request that kafka-go encodes.
func (cn *conn) call(req protocol.Message) (protocol.Message, error) {
	key := req.ApiKey()
	newest := key.MaxVersion()
	if key == protocol.Heartbeat || key == protocol.LeaveGroup {
		newest = 0 // in later versions kafka-go reads the throttle time as the error code
	}
	version, err := cn.version(key, key.MinVersion(), newest)
	if err != nil {
		return nil, err
	}
	return protocol.RoundTrip(cn.Conn, version, correlationID, cn.clientID, req)
}

// callRaw sends a request that kmsg encodes, in a version from oldest up to the request's own.
func (cn *conn) callRaw(req kmsg.Request, oldest int16) (kmsg.Response, error) {
	newest := req.GetVersion()
	defer req.SetVersion(newest)
	version, err := cn.version(protocol.ApiKey(req.Key()), oldest, newest)
	if err != nil {
		return nil, err
	}
	req.SetVersion(version)
	if _, err := cn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(cn.clientID)).AppendRequest(nil, req, correlationID)); err != nil {
		return nil, err
	}
	body, err := readResponse(cn.Conn, req.IsFlexible())
	if err != nil {
		return nil, err
	}
	res := req.ResponseKind()
	if err := res.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("%w: %s", ErrMalformed, err.Error())
	}
	if throttled, ok := res.(kmsg.ThrottleResponse); ok {
		if millis, isClients := throttled.Throttle(); isClients {
			cn.throttle = time.Duration(millis) * time.Millisecond
		}
	}
	return res, nil
}

// readResponse returns what follows the header of the next response.
func readResponse(r io.Reader, flexible bool) ([]byte, error) {
	head := make([]byte, 8, 9) // size, correlation id
	if flexible {
		head = head[:9] // the number of tags, of which Kafka has none for a header
	}
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(head)) + 4 - int64(len(head))
	if size < 0 || size > MaxBytes || flexible && head[8] != 0 {
		return nil, fmt.Errorf("%w: a response of %d bytes, want at most %d", ErrMalformed, size, MaxBytes)
	}
	body := make([]byte, size)
	_, err := io.ReadFull(r, body)
	return body, err
}
