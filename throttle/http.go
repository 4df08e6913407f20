package throttle

import (
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/weir/weir/internal/pace"
)

// Middleware charges each request a cost of 1 under its key, such as ClientAddr, and answers
// those over the limit with TooManyRequests.
func (k *Keyed[K]) Middleware(key func(*http.Request) K) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			id := key(r) // may be slow, so it goes before the clock is read
			if wait := k.Take(time.Now(), id, 1); wait > 0 {
				TooManyRequests(w, wait)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// TooManyRequests answers 429, with wait rounded up to whole seconds in Retry-After.
func TooManyRequests(w http.ResponseWriter, wait time.Duration) {
	seconds := pace.MulDivUp(int64(max(wait, 1)), 1, int64(time.Second))
	w.Header().Set("Retry-After", strconv.FormatInt(seconds, 10))
	http.Error(w, http.StatusText(http.StatusTooManyRequests), http.StatusTooManyRequests)
}

// ClientAddr is a key for the peer of a request: its IPv4 address, or its IPv6 /64, since one host
// can use all of that. It trusts no header, so behind a proxy it names the proxy.
func ClientAddr(r *http.Request) string {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return r.RemoteAddr
	}
	addr := peer.Addr().Unmap()
	if addr.Is4() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, 64).Masked().String()
}
