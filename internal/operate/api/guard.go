package api

import (
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Guard serves next only where the API is served, and keeps other sites from framing or embedding
// it. It asks for no token, so it suits pages that hold no data of their own.
//
// Without a token it accepts only a loopback name as Host: a site that points its own name at
// 127.0.0.1 is same-origin to the browser, and Host is the only sign of it. With a token any
// name will do, since a browser never adds the token to another site's requests.
func Guard(cfg Config, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("X-Frame-Options", "DENY")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		switch {
		case cfg.hasToken():
			next.ServeHTTP(w, r)
		case !cfg.Loopback:
			refuse(w, http.StatusForbidden, "without a token the API and dashboard are served on a loopback address only: "+
				"set WEIR_ADMIN_TOKEN on the worker, or have it listen on one (WEIR_HTTP_ADDR=127.0.0.1:8080) and use no proxy")
		case !isLoopbackHost(r.Host):
			refuse(w, http.StatusForbidden, "without a token the API and dashboard answer only to localhost or a loopback address: "+
				"use one in the URL, or set WEIR_ADMIN_TOKEN on the worker")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLoopbackHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// sameOriginOnly refuses what a browser sends for another site's page, reads included.
func sameOriginOnly(next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		asWrite := *r
		asWrite.Method = http.MethodPost // Check lets every GET pass
		if protection.Check(&asWrite) != nil {
			refuse(w, http.StatusForbidden, "the API does not answer pages of another origin")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// jsonOnly refuses writes of any type that a form could send, even from a browser too old to name its origin.
func jsonOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); isWrite(r) && kind != "application/json" {
			refuse(w, http.StatusUnsupportedMediaType, "send Content-Type: application/json")
			return
		}
		next.ServeHTTP(w, r)
	})
}

func isWrite(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }
