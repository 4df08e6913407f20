package consumer

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/operate/dashboard"
)

// serve starts the HTTP server. It is up before anything connects, to say what the worker waits for.
func (w *Worker) serve() error {
	if w.parts.Settings.HTTPAddr == "" {
		return nil
	}
	listener, err := net.Listen("tcp", w.parts.Settings.HTTPAddr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("WEIR_HTTP_ADDR: %w: give each worker its own", err)
	}
	if err != nil {
		return fmt.Errorf("WEIR_HTTP_ADDR: %w", err)
	}
	server := &http.Server{
		Handler:           w.gated(func(*http.Request) bool { return isLoopback(listener.Addr()) }),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(w.parts.Log.Handler(), slog.LevelWarn),
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			w.health.Report("http", err)
		}
	}()
	w.closers = append(w.closers, func() {
		_ = server.Close()
		<-served
	})
	w.parts.Log.Info("listening", "address", listener.Addr().String())
	return nil
}

var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// Handler serves what the worker's own port would: /healthz, /readyz, /metrics, /debug/pprof/, the API
// and the dashboard. To mount it under a prefix, use [http.StripPrefix].
//
// Without a token, the API and the dashboard answer only requests that came to a loopback address
// and name no proxy.
func (w *Worker) Handler() http.Handler {
	next := w.gated(func(r *http.Request) bool {
		local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		return isLoopback(local) && !slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" })
	})
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/") {
			next.ServeHTTP(rw, r)
			return
		}
		// The dashboard's links are relative, so its address has to end in a slash.
		if whole, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && !strings.HasSuffix(whole, "/") {
			rw.Header().Set("Location", "./"+path.Base(whole)+"/")
			rw.WriteHeader(http.StatusTemporaryRedirect)
			return
		}
		// The prefix was stripped with its slash.
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
		next.ServeHTTP(rw, r)
	})
}

func isLoopback(addr net.Addr) bool {
	tcp, ok := addr.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// gated serves each request under the tokens that are on disk now.
func (w *Worker) gated(loopback func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		tokens := w.parts.Settings.CurrentTokens()
		w.routesFor(api.Config{
			AdminToken: string(tokens.AdminToken), ViewerToken: string(tokens.ViewerToken), Pool: w.parts.Settings.Pool,
			Loopback: tokens == settings.Tokens{} && loopback(r),
		}).ServeHTTP(rw, r)
	})
}

// routesFor keeps the routes for as long as the tokens last, since they count wrong guesses.
func (w *Worker) routesFor(access api.Config) http.Handler {
	w.routing.Lock()
	defer w.routing.Unlock()
	if mux, ok := w.routes[access]; ok {
		return mux
	}
	maps.DeleteFunc(w.routes, func(old api.Config, _ http.Handler) bool { return old.Loopback == access.Loopback })
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(rw http.ResponseWriter, _ *http.Request) { plain(rw, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", w.ready)
	adminAPI := api.Handler(w.service, access)
	mux.Handle(api.Prefix+"/", adminAPI)
	mux.Handle(api.ProfilePrefix, adminAPI)
	mux.Handle("GET /metrics", w.metrics.Handler(adminAPI))
	mux.Handle("/", dashboard.Handler(access))
	w.routes[access] = mux
	return mux
}

func (w *Worker) ready(rw http.ResponseWriter, _ *http.Request) {
	if problems := w.health.Problems(); len(problems) > 0 {
		plain(rw, http.StatusServiceUnavailable, strings.Join(problems, "\n"))
		return
	}
	plain(rw, http.StatusOK, "ready")
}

func plain(rw http.ResponseWriter, status int, text string) {
	rw.Header().Set("Content-Type", "text/plain; charset=utf-8")
	rw.Header().Set("X-Content-Type-Options", "nosniff")
	rw.WriteHeader(status)
	fmt.Fprintln(rw, text)
}
