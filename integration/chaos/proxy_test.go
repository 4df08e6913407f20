package chaos

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

// proxy carries loopback connections to one server, and fails them on demand.
type proxy struct {
	// url is the server's, with the proxy's address.
	url string
	// refused counts the connections that found the server down.
	refused atomic.Int64
	silence atomic.Pointer[chan struct{}]
	trap    atomic.Pointer[trap]

	server string
	ended  <-chan struct{}
}

// trap interrupts the first connection that carries certain bytes.
type trap struct {
	toServer bool
	// find returns how much of the bytes may pass, or a negative number if they are not the ones.
	find func([]byte) int
	// release lets the rest pass when it is closed. If it is nil, the connection is cut instead.
	release chan struct{}
	sprung  chan struct{}
}

func startProxy(t *testing.T, serverURL string) *proxy {
	u, err := url.Parse(serverURL)
	rig.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	p := &proxy{server: u.Host, ended: t.Context().Done()}
	u.Host = listener.Addr().String()
	p.url = u.String()
	var running sync.WaitGroup
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return p
}

// goSilent loses all bytes and hang-ups until heal is called. A connection that has lost a byte never works again.
func (p *proxy) goSilent() (heal func()) {
	healed := make(chan struct{})
	p.silence.Store(&healed)
	return func() {
		p.silence.Store(nil)
		close(healed)
	}
}

func (p *proxy) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.server)
	if err != nil {
		p.refused.Add(1)
		return
	}
	defer server.Close()
	var broken atomic.Bool
	var pumps sync.WaitGroup
	hungUp := make(chan struct{}, 2)
	pumps.Go(func() { p.pump(server, client, true, &broken); hungUp <- struct{}{} })
	pumps.Go(func() { p.pump(client, server, false, &broken); hungUp <- struct{}{} })
	p.wait(hungUp)
	if healed := p.silence.Load(); healed != nil {
		p.wait(*healed)
	}
	client.Close()
	server.Close()
	pumps.Wait()
}

func (p *proxy) pump(to, from net.Conn, toServer bool, broken *atomic.Bool) {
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
func (p *proxy) forward(to net.Conn, data []byte, toServer bool) bool {
	if t := p.trap.Load(); t != nil && t.toServer == toServer {
		if n := t.find(data); n >= 0 && p.trap.CompareAndSwap(t, nil) {
			_, err := to.Write(data[:n])
			t.sprung <- struct{}{}
			if err != nil || t.release == nil {
				return false
			}
			p.wait(t.release)
			data = data[n:]
		}
	}
	_, err := to.Write(data)
	return err == nil
}

func (p *proxy) wait(event <-chan struct{}) {
	select {
	case <-event:
	case <-p.ended:
	}
}

// spring sets the trap on each proxy, and returns as soon as one has caught something.
func spring(t *testing.T, tr trap, proxies ...*proxy) {
	t.Helper()
	tr.sprung = make(chan struct{}, len(proxies))
	for _, p := range proxies {
		p.trap.Store(&tr)
	}
	select {
	case <-tr.sprung:
	case <-time.After(rig.Patience()):
		t.Fatal("no connection carried the bytes that the trap waits for")
	}
	for _, p := range proxies {
		p.trap.Store(nil)
	}
}
