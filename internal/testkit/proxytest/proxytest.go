// Package proxytest puts a TCP proxy between a client and a test's own server, to fail their connections on demand.
package proxytest

import (
	"context"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// patience is long because test machines are often overloaded.
const patience = 2 * time.Minute

// Proxy carries loopback connections to one server until its test ends. It is safe for concurrent use.
type Proxy struct {
	// Addr is where it listens, as host:port.
	Addr string
	// Refused counts the connections that it turned away, or that found the server down.
	Refused atomic.Int64

	server   string
	ended    <-chan struct{}
	refusing atomic.Bool
	silence  atomic.Pointer[chan struct{}]
	trap     atomic.Pointer[setTrap]
	cut      atomic.Pointer[chan struct{}]
}

// Start starts a proxy to the server at host:port, which need not listen yet.
func Start(t testing.TB, server string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	// Not the test's context, which ends before the cleanups that may still need the server.
	ctx, end := context.WithCancel(context.Background())
	p := &Proxy{Addr: listener.Addr().String(), server: server, ended: ctx.Done()}
	p.cut.Store(new(make(chan struct{})))
	var running sync.WaitGroup
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		end()
		listener.Close()
		running.Wait()
	})
	return p
}

// StartURL starts a proxy to the URL's host, and returns the URL with the proxy in its place.
func StartURL(t testing.TB, serverURL string) (*Proxy, string) {
	t.Helper()
	u, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	p := Start(t, u.Host)
	u.Host = p.Addr
	return p, u.String()
}

// Cut closes the connections that are open now.
func (p *Proxy) Cut() { close(*p.cut.Swap(new(make(chan struct{})))) }

// Refuse closes every connection, open or new, until heal is called.
func (p *Proxy) Refuse() (heal func()) {
	p.refusing.Store(true)
	p.Cut()
	return func() { p.refusing.Store(false) }
}

// Silence loses all bytes and hang-ups until heal is called. A connection that has lost a byte never works again.
func (p *Proxy) Silence() (heal func()) {
	healed := make(chan struct{})
	p.silence.Store(&healed)
	return func() {
		p.silence.Store(nil)
		close(healed)
	}
}

// Trap interrupts the first connection that carries certain bytes.
type Trap struct {
	// ToServer is the direction that it watches.
	ToServer bool
	// Find sees each read, and returns how much of it may pass, or a negative number if these are not the bytes.
	Find func([]byte) int
	// Release lets the rest pass when it is closed. If it is nil, the connection is cut instead.
	Release chan struct{}
}

type setTrap struct {
	Trap
	sprung chan<- struct{}
}

// Set sets the trap on each proxy. Calling await waits until one has caught something, and clears the others.
func (trap Trap) Set(t testing.TB, proxies ...*Proxy) (await func()) {
	sprung := make(chan struct{}, len(proxies))
	for _, p := range proxies {
		p.trap.Store(&setTrap{trap, sprung})
	}
	return func() {
		t.Helper()
		select {
		case <-sprung:
		case <-time.After(patience):
			t.Fatal("no connection carried the bytes that the trap waits for")
		}
		for _, p := range proxies {
			p.trap.Store(nil)
		}
	}
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	cut := *p.cut.Load()
	if p.refusing.Load() {
		p.Refused.Add(1)
		return
	}
	server, err := net.Dial("tcp", p.server)
	if err != nil {
		p.Refused.Add(1)
		return
	}
	var broken atomic.Bool
	var pumps sync.WaitGroup
	hungUp := make(chan struct{}, 2)
	pumps.Go(func() { p.pump(server, client, true, &broken); hungUp <- struct{}{} })
	pumps.Go(func() { p.pump(client, server, false, &broken); hungUp <- struct{}{} })
	select {
	case <-hungUp:
	case <-cut:
	case <-p.ended:
	}
	if healed := p.silence.Load(); healed != nil {
		p.wait(*healed)
	}
	client.Close()
	server.Close()
	pumps.Wait()
}

func (p *Proxy) pump(to, from net.Conn, toServer bool, broken *atomic.Bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if p.silence.Load() != nil {
			broken.Store(true)
		}
		if !broken.Load() && !p.forward(to, buffer[:n], toServer) {
			return
		}
	}
}

// forward reports whether the connection goes on.
func (p *Proxy) forward(to net.Conn, data []byte, toServer bool) bool {
	if t := p.trap.Load(); t != nil && t.ToServer == toServer {
		if n := t.Find(data); n >= 0 && p.trap.CompareAndSwap(t, nil) {
			_, err := to.Write(data[:n])
			t.sprung <- struct{}{}
			if err != nil || t.Release == nil || !p.wait(t.Release) {
				return false
			}
			data = data[n:]
		}
	}
	_, err := to.Write(data)
	return err == nil
}

// wait reports whether the event came before the test's end.
func (p *Proxy) wait(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-p.ended:
		return false
	}
}
