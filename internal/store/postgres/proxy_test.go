package postgres

import (
	"io"
	"math"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// proxy stands between a store and its server, and loses bytes without closing anything.
type proxy struct {
	// url allows one connection to a pool, so a lost one must be replaced.
	url string
	// up and down are how many more bytes pass to the server and back.
	up, down atomic.Int64
	refuse   atomic.Bool
}

func startProxy(t *testing.T, target string) *proxy {
	u, err := url.Parse(target)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := u.Host
	u.Host = listener.Addr().String()
	p := &proxy{url: withOption(t, u.String(), "pool_max_conns", "1")}
	p.heal()
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.serve(t, client, server) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return p
}

func (p *proxy) heal() {
	p.up.Store(math.MaxInt64)
	p.down.Store(math.MaxInt64)
}

func (p *proxy) serve(t *testing.T, client net.Conn, address string) {
	defer client.Close()
	if p.refuse.Load() {
		return
	}
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() { forward(server, client, &p.up) })
	wg.Go(func() { forward(client, server, &p.down) })
	<-t.Context().Done()
	client.Close()
	server.Close()
	wg.Wait()
}

// forward stops for good once it has lost a byte.
func forward(to io.Writer, from io.Reader, budget *atomic.Int64) {
	buf := make([]byte, 4096)
	for {
		n, err := from.Read(buf)
		if err != nil || budget.Add(-int64(n)) < 0 {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

func withOption(t testing.TB, target, name, value string) string {
	u, err := url.Parse(target)
	must(t, err)
	query := u.Query()
	query.Set(name, value)
	u.RawQuery = query.Encode()
	return u.String()
}
