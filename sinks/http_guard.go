package sinks

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
)

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	// reserved lists what is not public, beside the loopback, private, link-local and multicast ranges.
	reserved = prefixes(
		"0.0.0.0/8", "240.0.0.0/4", "192.0.0.0/24", "2001::/23", // of protocols, or not in use
		"100.64.0.0/10", "198.18.0.0/15", "168.63.129.16/32", // inside carriers and clouds
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20", // for documents
		"192.88.99.0/24", "2002::/16", // 6to4, which can wrap any IPv4 address
	)
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func within(nets []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(nets, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func isPublic(addr netip.Addr) bool {
	if nat64.Contains(addr) {
		addr, _ = netip.AddrFromSlice(addr.AsSlice()[12:])
	}
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && (addr.Is4() || globalIPv6.Contains(addr)) && !within(reserved, addr)
}

// guard dials tenants' URLs. It checks the address that it connects to and not the name, which
// may resolve to something else each time.
type guard struct {
	allowed  []netip.Prefix
	resolver *net.Resolver
	proxy    func(*http.Request) (*url.URL, error)
}

func (g *guard) check(addr netip.Addr) error {
	if addr = addr.Unmap().WithZone(""); isPublic(addr) || within(g.allowed, addr) {
		return nil
	}
	return fmt.Errorf("%s is not a public address, and not in WEIR_SINK_ALLOW_NETS", addr)
}

// requestKey gives a dial the request that it is for.
type requestKey struct{}

func (g *guard) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	proxy, err := g.proxy(ctx.Value(requestKey{}).(*http.Request))
	if err != nil {
		return nil, errBadProxy
	}
	if proxy != nil {
		return g.dialThrough(ctx, proxy, address)
	}
	dialer := net.Dialer{Resolver: g.resolver, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		return cmp.Or(err, g.check(to.Addr()))
	}}
	return dialer.DialContext(ctx, network, address)
}

// dialThrough names a checked address to the proxy. Given the name, the proxy would resolve it again.
func (g *guard) dialThrough(ctx context.Context, proxy *url.URL, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addrs, err := g.resolver.LookupNetIP(ctx, "ip", host)
	// The worker cannot tell whether the proxy has a way to IPv6 addresses.
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
	for _, addr := range addrs {
		var c net.Conn
		failure := g.check(addr)
		if failure == nil {
			if c, failure = tunnel(ctx, proxy, net.JoinHostPort(addr.Unmap().String(), port)); failure == nil {
				return c, nil
			}
		}
		err = cmp.Or(err, failure)
	}
	return nil, cmp.Or(err, fmt.Errorf("%s has no address", host))
}
