// Package kafkawire is Weir's Kafka client: connections, metadata and an idempotent producer.
//
// kafka-go encodes the requests that it knows, and brings SASL and compression. franz-go's kmsg
// encodes the few that it lacks. Cluster stands in for kafka-go's Transport, which asks only the
// listed brokers for metadata, ignores throttling, and lets SASL sessions expire.
package kafkawire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
)

// Config says how to reach a cluster.
type Config struct {
	Brokers []string
	// TLS gives a configuration of the caller's own for each connection. It is nil for plain text.
	TLS func() *tls.Config
	// SASL is "", "plain", "scram-sha-256", "scram-sha-512" or "oauthbearer".
	SASL, User string
	// Credential gives the password or token, for each sign-in.
	Credential func(context.Context) (string, error)
	// Extensions go with a token.
	Extensions map[string]string
	ClientID   string
	// Variables begins the names of the variables that errors point to. It is WEIR_KAFKA_ if empty.
	Variables string
}

// Cluster sends requests to one cluster's brokers. It is safe for concurrent use, and runs nothing in the background.
type Cluster struct {
	Config
	log *slog.Logger
	// always are the topics that every metadata request asks about.
	always []string
	// asking is held during a metadata request, so that those who wait for it can use its answer.
	asking chan struct{}
	// signedIn is whether a sign-in has ever worked, and hangUps counts those that a broker cut off.
	signedIn atomic.Bool
	hangUps  atomic.Int32

	mu         sync.Mutex
	closed     bool
	pools      map[poolKey]*pool
	brokers    map[int32]string
	controller int32
	topics     map[string]knownTopic
	// favourite serves the requests that any broker can, so that answers do not flap between brokers' views.
	favourite                  string
	failedAt                   map[string]time.Time
	favouredAt, warnedAt, tidy time.Time
}

// New returns a cluster without connecting. It keeps the metadata of topics fresh together.
func New(config Config, log *slog.Logger, topics ...string) (*Cluster, error) {
	config.ClientID, config.Variables = cmp.Or(config.ClientID, "weir"), cmp.Or(config.Variables, "WEIR_KAFKA_")
	c := &Cluster{
		Config: config, log: cmp.Or(log, slog.New(slog.DiscardHandler)), always: topics,
		asking: make(chan struct{}, 1), pools: map[poolKey]*pool{}, topics: map[string]knownTopic{}, failedAt: map[string]time.Time{},
	}
	if len(config.Brokers) == 0 {
		return nil, c.setupError("$BROKERS is empty: list at least one host:port", nil)
	}
	return c, nil
}

// Client returns a kafka-go client that sends through c.
func (c *Cluster) Client() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(c.Brokers...), Transport: c}
}

// Close closes the idle connections, and each of the others when its request ends.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.closeIdle(func(*conn) bool { return true })
}

// Route says where a request goes.
type Route struct {
	address string
	any     bool
	use     Use
	wait    time.Duration
}

// AnyBroker is for requests that every broker can answer.
var AnyBroker = Route{any: true}

// To routes to one broker. An empty address stands for a leader that is not known.
func To(address string, use Use) Route { return Route{address: address, use: use} }

// Waiting is for a request that the broker may take that long to answer, on purpose.
func (r Route) Waiting(d time.Duration) Route {
	r.wait = d
	return r
}

// send runs talk on a connection of the route.
func (c *Cluster) send(ctx context.Context, r Route, talk func(*conn) error) error {
	if !r.any {
		if r.address == "" {
			return notSent(kafka.LeaderNotAvailable)
		}
		return c.exchange(ctx, poolKey{r.address, r.use}, requestTimeout+r.wait, talk)
	}
	var first error
	candidates := c.candidates()
	for i, address := range candidates {
		try, cancel := ctx, func() {}
		if i < len(candidates)-1 {
			try, cancel = context.WithTimeout(ctx, anyBrokerTimeout+r.wait)
		}
		err := c.exchange(try, poolKey{address, Control}, requestTimeout+r.wait, talk)
		if cancel(); err == nil || errors.Is(err, ErrUnsupported) {
			c.favour(address)
			return err
		}
		if !errors.Is(err, context.Canceled) {
			c.shun(address)
		}
		if first = cmp.Or(first, err); ctx.Err() != nil {
			break
		}
	}
	return first
}

// candidates lists the favourite, then the brokers that the cluster has named, then the configured
// ones. Those that have failed lately come last.
func (c *Cluster) candidates() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var list []string
	for _, some := range [][]string{{c.favourite}, slices.Collect(maps.Values(c.brokers)), c.Brokers} {
		for _, i := range rand.Perm(len(some)) {
			if some[i] != "" && !slices.Contains(list, some[i]) {
				list = append(list, some[i])
			}
		}
	}
	maps.DeleteFunc(c.failedAt, func(_ string, at time.Time) bool { return time.Since(at) > time.Minute })
	slices.SortStableFunc(list, func(a, b string) int { return c.failedAt[a].Compare(c.failedAt[b]) })
	return list
}

func (c *Cluster) favour(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.failedAt, address); c.favourite == "" {
		c.favourite, c.favouredAt = address, time.Now()
	}
}

func (c *Cluster) shun(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failedAt[address] = time.Now(); c.favourite == address {
		c.favourite = ""
	}
}
