package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/wait"
)

const (
	// requestTimeout bounds one request, apart from the time that it asks the broker to wait.
	requestTimeout = 15 * time.Second
	// anyBrokerTimeout bounds the whole try at one broker, while another can be asked.
	anyBrokerTimeout = 5 * time.Second
	idleTimeout      = 30 * time.Second
	// Beyond keptPerBroker connections, those that a burst opened are closed once unused for spareTimeout.
	// An idle worker needs no more: it only polls, beats and asks.
	keptPerBroker = 6
	spareTimeout  = time.Second
	// maxThrottle bounds how long a broker's word stops a use. If it means more, it says so again.
	maxThrottle = time.Minute
)

// Use is what a connection is for. A broker mutes the connection of a client that is over its
// quota, so a heartbeat must never get one that has carried a fetch.
type Use int

// The uses.
const (
	Control Use = iota // metadata, offsets and administration
	Group              // the coordinator
	Poll               // fetches that wait for new records
	Read               // fetches of stored records
	Write
)

// connections is the most that each use has to one broker. Each carries one request at a time.
var connections = [...]int{Control: 2, Group: 2, Poll: 2, Read: 3, Write: writesPerBroker}

type poolKey struct {
	address string
	use     Use
}

// pool is the connections of one use to one broker. Cluster.mu guards idle and mutedUntil.
type pool struct {
	inUse      chan struct{}
	idle       []*conn
	mutedUntil time.Time
}

// exchange runs talk on a connection, which is closed if a request fails and when ctx ends.
func (c *Cluster) exchange(ctx context.Context, key poolKey, timeout time.Duration, talk func(*conn) error) error {
	p := c.pool(key)
	select {
	case p.inUse <- struct{}{}:
		defer func() { <-p.inUse }()
	case <-ctx.Done():
		return notSent(ctx.Err())
	}
	cn, err := c.take(ctx, key.address, p)
	if err != nil {
		return notSent(err)
	}
	if err = cn.within(ctx, timeout, func() error { return talk(cn) }); err != nil && !errors.Is(err, ErrUnsupported) {
		cn.Close()
		if HungUp(err) {
			// A restarted broker has left all of them dead.
			c.mu.Lock()
			defer c.mu.Unlock()
			c.closeIdle(func(idle *conn) bool { return idle.address == key.address })
		}
		return fmt.Errorf("broker %s: %w", key.address, err)
	}
	c.release(p, cn)
	return err
}

func (c *Cluster) pool(key poolKey) *pool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pools[key] == nil {
		c.pools[key] = &pool{inUse: make(chan struct{}, connections[key.use])}
	}
	return c.pools[key]
}

// take waits out the broker's throttle if ctx has the time, and returns an idle connection or a new one.
func (c *Cluster) take(ctx context.Context, address string, p *pool) (*conn, error) {
	c.mu.Lock()
	until := p.mutedUntil
	c.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(until) {
		return nil, fmt.Errorf("broker %s throttles client %q, which is over its quota", address, c.ClientID)
	}
	if muted := time.Until(until); muted > 0 {
		wait.For(ctx, muted)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	cn, err := c.takeIdle(p)
	if cn != nil || err != nil {
		return cn, err
	}
	return c.connect(ctx, address)
}

func (c *Cluster) takeIdle(p *pool) (*conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("the Kafka client is closed")
	}
	now := time.Now()
	// Signing in again on a new connection is how a SASL session is renewed.
	c.closeIdle(func(cn *conn) bool {
		return now.Sub(cn.usedAt) > idleTimeout || !cn.renewAt.IsZero() && now.After(cn.renewAt)
	})
	var cn *conn
	if n := len(p.idle); n > 0 {
		cn, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	c.closeSpare(now)
	return cn, nil
}

// closeSpare brings each broker down to keptPerBroker, counting the connections that are about to
// be opened. The longest unused go first. It needs c.mu.
func (c *Cluster) closeSpare(now time.Time) {
	var spare []*conn
	for _, p := range c.pools {
		for _, cn := range p.idle {
			if now.Sub(cn.usedAt) > spareTimeout {
				spare = append(spare, cn)
			}
		}
	}
	slices.SortFunc(spare, func(a, b *conn) int { return a.usedAt.Compare(b.usedAt) })
	for _, cn := range spare {
		if c.open(cn.address) > keptPerBroker {
			c.closeIdle(func(idle *conn) bool { return idle == cn })
		}
	}
}

// open counts the connections to a broker. It needs c.mu.
func (c *Cluster) open(address string) (n int) {
	for use := range connections {
		if p := c.pools[poolKey{address, Use(use)}]; p != nil {
			n += len(p.inUse) + len(p.idle)
		}
	}
	return n
}

func (c *Cluster) release(p *pool, cn *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cn.usedAt = time.Now()
	if cn.throttle > 0 {
		if until := cn.usedAt.Add(min(cn.throttle, maxThrottle)); until.After(p.mutedUntil) {
			p.mutedUntil = until
		}
		if cn.usedAt.Sub(c.warnedAt) > time.Minute {
			c.warnedAt = cn.usedAt
			c.log.Warn("Kafka throttles this client, which is over its quota; Weir waits, and logs this once a minute",
				"client_id", c.ClientID, "broker", cn.address, "wait", cn.throttle.String())
		}
		cn.throttle = 0
	}
	if c.closed {
		cn.Close()
		return
	}
	p.idle = append(p.idle, cn)
}

// closeIdle needs c.mu.
func (c *Cluster) closeIdle(unwanted func(*conn) bool) {
	for _, p := range c.pools {
		p.idle = slices.DeleteFunc(p.idle, func(cn *conn) bool {
			if !unwanted(cn) {
				return false
			}
			cn.Close()
			return true
		})
	}
}
