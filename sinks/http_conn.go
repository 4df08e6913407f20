package sinks

import (
	"cmp"
	"context"
	"crypto/tls"
	"hash/maphash"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const (
	defaultMaxConns = 512
	// connectTimeout ends a dial or handshake that its request gave up on, which Go lets run on.
	connectTimeout = 30 * time.Second
	idleTimeout    = 50 * time.Second
	// renewEvery keeps a steady trickle of 5xx answers from ending all reuse of a host's connections.
	renewEvery = 5 * time.Second
)

// route is one way to reach servers. pooled keeps connections alive; fresh opens one for each request.
type route struct{ pooled, fresh *http.Transport }

// newRoute reaches any address if g is nil.
func newRoute(config *tls.Config, conns int, g *guard) route {
	dial, proxy := (&net.Dialer{Timeout: connectTimeout}).DialContext, http.ProxyFromEnvironment
	if g != nil {
		dial, proxy = g.dial, nil
	}
	conns = cmp.Or(conns, defaultMaxConns)
	t := &http.Transport{
		Proxy: proxy,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			opened := uptime()
			c, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &conn{Conn: c, opened: opened}, nil
		},
		TLSClientConfig:        config.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		MaxIdleConns:           conns,
		MaxIdleConnsPerHost:    conns,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxResponseBytes,
		DisableCompression:     true,
		Protocols:              new(http.Protocols),
	}
	// Go's HTTP/2 repeats some requests on its own, and would put all tenants on one connection.
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	r := route{pooled: t, fresh: t.Clone()}
	r.fresh.DisableKeepAlives = true
	return r
}

var started = time.Now()

func uptime() time.Duration { return time.Since(started) }

// conn is a connection to a server or proxy.
type conn struct {
	net.Conn
	opened time.Duration
	// failed says that it has brought a 5xx. It cannot be closed then: another request may have it already.
	failed atomic.Bool
}

func beneathTLS(c net.Conn) *conn {
	for {
		secure, ok := c.(*tls.Conn)
		if !ok {
			return c.(*conn)
		}
		c = secure.NetConn()
	}
}

// progress is how far a request got.
type progress struct {
	// renewed is when the host's older connections stopped being used.
	renewed *atomic.Int64
	// conn is the one that the request was given, if it was fit for use. discarded says that it was not.
	conn              *conn
	reused, discarded bool
	written, answered atomic.Bool
}

// trace's GetConn and GotConn run on the goroutine of the request.
func (p *progress) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) {
			p.conn, p.discarded = nil, false
			p.written.Store(false)
		},
		GotConn: func(info httptrace.GotConnInfo) {
			c := beneathTLS(info.Conn)
			p.reused = info.Reused
			if p.discarded = info.Reused && (c.failed.Load() || int64(c.opened) < p.renewed.Load()); p.discarded {
				_ = c.Close()
			} else {
				p.conn = c
			}
		},
		WroteHeaders:         func() { p.written.Store(true) },
		GotFirstResponseByte: func() { p.answered.Store(true) },
	}
}

// distrust ends the use of the connection that brought a 5xx, and of the others to its host. Behind
// a balancer, they may all lead to a server that is going away.
func (p *progress) distrust() {
	p.conn.failed.Store(true)
	if now, last := int64(uptime()), p.renewed.Load(); last == 0 || now-last >= int64(renewEvery) {
		p.renewed.Store(now)
	}
}

// doubts remembers, in fixed memory, where kept connections have let a send down. A collision costs
// a host some new connections, or a message another try without an attempt.
type doubts struct {
	seed maphash.Seed
	// messages has the hashes of those that lost a reused connection.
	messages [4096]atomic.Uint64
	hosts    [4096]atomic.Int64
}

func (d *doubts) add(id string) {
	hash := maphash.String(d.seed, id)
	d.messages[hash%uint64(len(d.messages))].Store(hash)
}

func (d *doubts) remove(id string) bool {
	hash := maphash.String(d.seed, id)
	return d.messages[hash%uint64(len(d.messages))].CompareAndSwap(hash, 0)
}

func (d *doubts) renewed(host string) *atomic.Int64 {
	return &d.hosts[maphash.String(d.seed, host)%uint64(len(d.hosts))]
}
