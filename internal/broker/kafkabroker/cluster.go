package kafkabroker

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/weir/weir/internal/config/settings"
)

// cluster sends requests. kafka-go's Transport gives each request in flight a connection of its
// own, so a long poll holds up nothing else.
type cluster struct {
	client    *kafka.Client
	transport *kafka.Transport
	logins    *logins // nil without SASL
	stop      context.CancelFunc

	mu        sync.Mutex
	lastReset time.Time
}

// newCluster returns a cluster that can route requests to the partitions of those topics.
func newCluster(s settings.Kafka, topics []string) (*cluster, error) {
	transport, err := newTransport(s)
	if err != nil {
		return nil, err
	}
	c := &cluster{client: clientOn(transport, s), transport: transport}
	transport.MetadataTopics = topics
	transport.Context, c.stop = context.WithCancel(context.Background())
	if transport.SASL != nil {
		c.logins = &logins{Mechanism: transport.SASL}
		transport.SASL = c.logins
	}
	return c, nil
}

func (c *cluster) close() {
	c.stop()
	c.transport.CloseIdleConnections()
}

// failed explains a request's error. After a hang-up it drops the idle connections: a restarted
// broker leaves them all dead, and kafka-go would find that out one failed request at a time.
func (c *cluster) failed(err error) error {
	if hungUp(err) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if time.Since(c.lastReset) > metadataTTL {
			c.lastReset = time.Now()
			c.transport.CloseIdleConnections()
		}
	}
	return diagnose(c.logins.explain(err))
}

// route picks the broker for a request, given kafka-go's cached metadata.
type route func(protocol.Cluster) (protocol.Broker, error)

func anyBroker(protocol.Cluster) (protocol.Broker, error) { return protocol.Broker{ID: -1}, nil }

func toBroker(id int32) route {
	return func(protocol.Cluster) (protocol.Broker, error) {
		if id < 0 {
			return protocol.Broker{}, kafka.LeaderNotAvailable
		}
		return protocol.Broker{ID: id}, nil
	}
}

// exchange borrows one of the Transport's connections for talk. That gets round what the Transport
// does to the requests it knows: it answers Metadata from a cache, sends Heartbeat to any broker,
// decompresses a whole Fetch at once, and keeps waiting for an answer after cancellation.
type exchange struct {
	ctx     context.Context
	key     protocol.ApiKey
	to      route
	talk    func(conn io.ReadWriter, version int16) error
	version int16
}

func (e *exchange) ApiKey() protocol.ApiKey { return e.key } //nolint:revive // kafka-go's name

func (e *exchange) Broker(c protocol.Cluster) (protocol.Broker, error) { return e.to(c) }

func (e *exchange) Required(versions map[protocol.ApiKey]int16) bool {
	e.version = -1
	if version, ok := versions[e.key]; ok {
		e.version = version
	}
	return true
}

func (e *exchange) RawExchange(conn io.ReadWriter) (protocol.Message, error) {
	if e.version < 0 {
		return nil, setupError("the brokers in WEIR_KAFKA_BROKERS lack the %s request, which Weir needs", e.key)
	}
	keep := context.AfterFunc(e.ctx, func() { _ = conn.(io.Closer).Close() })
	err := e.talk(conn, e.version)
	if !keep() {
		return nil, e.ctx.Err()
	}
	return e, err
}

// converse runs talk on a connection to a broker, which may take wait on purpose to answer.
func converse[T any](ctx context.Context, c *cluster, key protocol.ApiKey, to route, wait time.Duration,
	talk func(conn io.ReadWriter, version int16) (T, error),
) (T, error) {
	var result, none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait+requestTimeout)
	defer cancel()
	_, err := c.transport.RoundTrip(ctx, c.client.Addr, &exchange{ctx: ctx, key: key, to: to,
		talk: func(conn io.ReadWriter, version int16) (err error) {
			result, err = talk(conn, version)
			return err
		}})
	if err != nil {
		return none, c.failed(fmt.Errorf("%s request: %w", key, err)) // talk may still be writing result
	}
	return result, nil
}

// call sends a request that kafka-go can encode, and returns its response.
func call[R protocol.Message](ctx context.Context, c *cluster, to route, wait time.Duration, req protocol.Message) (R, error) {
	return converse(ctx, c, req.ApiKey(), to, wait, func(conn io.ReadWriter, version int16) (R, error) {
		if key := req.ApiKey(); key == protocol.Heartbeat || key == protocol.LeaveGroup {
			version = 0 // in later versions kafka-go reads the throttle time as the error code
		}
		return roundTrip[R](conn, version, req)
	})
}

// A connection carries one request at a time and is closed after any error, so correlation ids
// have nothing to tell apart.
const correlationID = 0

func roundTrip[R protocol.Message](conn io.ReadWriter, version int16, req protocol.Message) (R, error) {
	msg, err := protocol.RoundTrip(conn, version, correlationID, clientID, req)
	res, _ := msg.(R)
	return res, err
}

// maxBytes is the size of the largest response, and of the largest record after decompression.
const maxBytes = 256 << 20

// readResponse returns what follows the correlation id of the next response.
func readResponse(conn io.Reader) ([]byte, error) {
	var head [8]byte
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size < 4 || size > maxBytes {
		return nil, fmt.Errorf("response of %d bytes, want 4 to %d", size, maxBytes)
	}
	body := make([]byte, size-4)
	_, err := io.ReadFull(conn, body)
	return body, err
}

func millis(d time.Duration) int32 { return int32(d.Milliseconds()) }
