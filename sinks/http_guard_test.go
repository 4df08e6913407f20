package sinks

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/weir/weir/internal/message/delivery"
)

// This test dials nothing. The others reach only their own servers, on loopback.
func TestWhichAddressesAreAllowed(t *testing.T) {
	g := guard{allowed: prefixes("10.20.0.0/16")}
	for want, addresses := range map[bool]string{
		true: "11.0.0.1 100.128.0.1 172.32.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 10.20.3.4 ::ffff:10.20.3.4",
		false: "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.21.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 198.18.0.1 192.0.0.1 192.0.2.1 224.0.0.1 " +
			"240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1%a fd00::1 fe80::1%lo fec0::1 ff02::1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if err := g.check(netip.MustParseAddr(address)); (err == nil) != want {
				t.Errorf("%s: %v", address, err)
			}
		}
	}
}

// toLoopback answers every name, in memory, with 127.0.0.1.
func toLoopback(lookups *atomic.Int32) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			var size uint16
			var m dnsmessage.Message
			if binary.Read(server, binary.BigEndian, &size) != nil || m.Unpack(must(io.ReadAll(io.LimitReader(server, int64(size))))) != nil {
				return
			}
			m.Response, m.Authoritative = true, true
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				lookups.Add(1)
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Type: q.Type, Class: q.Class},
					Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
				}}
			}
			packed := must(m.Pack())
			_, _ = server.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
		}()
		return client, nil
	}}
}

// tunnels is a proxy that leads to one server, whatever it is asked for.
type tunnels struct {
	url   *url.URL
	mu    sync.Mutex
	asked []string
}

func startProxy(t *testing.T, behind *endpoint) *tunnels {
	p := &tunnels{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.asked = append(p.asked, r.Method+" "+r.RequestURI)
		p.mu.Unlock()
		if r.Header.Get("Proxy-Authorization") != "Basic dTpzM2NyZXQ=" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far := must(net.Dial("tcp", behind.Listener.Addr().String()))
		near, _, _ := w.(http.Hijacker).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 Connection established\r\n\r\n")
		go func() {
			defer far.Close()
			_, _ = io.Copy(far, near)
		}()
		_, _ = io.Copy(near, far)
	}))
	t.Cleanup(server.Close)
	p.url = must(url.Parse(server.URL))
	p.url.User = url.UserPassword("u", "s3cret")
	return p
}

func (p *tunnels) seen() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.asked)
}

func wantRefused(t *testing.T, h *HTTP, url string) {
	t.Helper()
	if said := wantAnswer(t, h, to(url), "busy", delivery.Answer{Unsent: true}); !strings.Contains(said, "not in WEIR_SINK_ALLOW_NETS") {
		t.Errorf("%s: %v", url, said)
	}
}

func TestARulesURLCannotReachLoopback(t *testing.T) {
	e := startEndpoint(t, nil)
	proxy := startProxy(t, e)
	for _, through := range []*url.URL{nil, proxy.url} {
		for _, config := range []HTTPConfig{{Webhooks: true}, {URL: e.URL, AllowNets: []netip.Prefix{}}} {
			h := newHTTP(t, config)
			h.guard.proxy, h.guard.resolver = http.ProxyURL(through), toLoopback(new(atomic.Int32))
			if !config.Webhooks {
				mustDeliver(t, h, one()) // the operator's own URL is not checked, and its connection is kept
			}
			before := len(e.seen())
			for _, host := range []string{"127.0.0.1", "[::ffff:127.0.0.1]", "customer.test"} {
				wantRefused(t, h, strings.Replace(e.URL, "127.0.0.1", host, 1))
			}
			if len(e.seen()) != before || len(proxy.seen()) > 0 {
				t.Errorf("the server got %d requests, and the proxy %q", len(e.seen())-before, proxy.seen())
			}
		}
	}
}

func TestEachDialChecksTheAddressThatItUses(t *testing.T) {
	for _, proxied := range []bool{false, true} {
		for _, start := range []func(*httptest.Server){(*httptest.Server).Start, (*httptest.Server).StartTLS} {
			e := newEndpoint(t, func(w http.ResponseWriter, _ request) { w.Header().Set("Connection", "close") })
			start(e.Server)
			proxy := startProxy(t, e)
			h := newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback, TLS: trusting(e)})
			var lookups atomic.Int32
			h.guard.proxy, h.guard.resolver = http.ProxyURL(nil), toLoopback(&lookups)
			var want []string
			if proxied {
				h.guard.proxy, want = http.ProxyURL(proxy.url), []string{"CONNECT " + e.Listener.Addr().String()}
			}
			// The test server's certificate is for this name.
			named := strings.Replace(e.URL, "127.0.0.1", "example.com", 1)
			mustDeliver(t, h, to(named))
			if !strings.HasPrefix(e.last().Host, "example.com:") || lookups.Load() != 1 {
				t.Errorf("the host is %s, after %d look-ups", e.last().Host, lookups.Load())
			}
			// Only this server is there to resolve to, so what is allowed moves instead of the name.
			h.guard.allowed = nil
			wantRefused(t, h, named)
			if len(e.seen()) != 1 || lookups.Load() != 2 || !slices.Equal(proxy.seen(), want) {
				t.Errorf("%d requests and %d look-ups; the proxy got %q, want %q", len(e.seen()), lookups.Load(), proxy.seen(), want)
			}
		}
	}
}

func TestASOCKSProxyIsAskedForTheCheckedAddress(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	asked := make(chan []byte, 1)
	go func() {
		c, err := listener.Accept()
		if err != nil {
			return
		}
		defer c.Close()
		read := func(n int64) []byte { return must(io.ReadAll(io.LimitReader(c, n))) }
		read(3)
		_, _ = c.Write([]byte{5, 0})
		asked <- read(10)
		_, _ = c.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
		if req, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			_, _ = io.Copy(io.Discard, req.Body)
			fmt.Fprint(c, "HTTP/1.1 204 No Content\r\n\r\n")
		}
	}()
	own := netip.MustParseAddrPort(listener.Addr().String())
	h := newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback})
	h.guard.proxy, h.guard.resolver = http.ProxyURL(&url.URL{Scheme: "socks5h", Host: own.String()}), toLoopback(new(atomic.Int32))
	mustDeliver(t, h, to(fmt.Sprint("http://customer.test:", own.Port())))
	if got, want := <-asked, binary.BigEndian.AppendUint16([]byte{5, 1, 0, 1, 127, 0, 0, 1}, own.Port()); !slices.Equal(got, want) {
		t.Errorf("the proxy was asked %v, want %v", got, want)
	}
}

func TestAProxysRefusalIsBusy(t *testing.T) {
	e := startEndpoint(t, nil)
	proxy := startProxy(t, e)
	proxy.url.User = url.UserPassword("u", "wrong-s3cret")
	h := newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback})
	h.guard.proxy = http.ProxyURL(proxy.url)
	if said := wantAnswer(t, h, to(e.URL), "busy", delivery.Answer{Unsent: true}); !strings.Contains(said, "407") || strings.Contains(said, "s3cret") {
		t.Error(said)
	}
}
