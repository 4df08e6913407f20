package consumer

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/operate/dashboard"
	"github.com/weir/weir/internal/operate/metrics"
)

// serve starts the HTTP server. It is up before anything connects, to say what the worker waits for.
func (w *worker) serve() error {
	listener, err := net.Listen("tcp", w.Settings.HTTPAddr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("WEIR_HTTP_ADDR: %w: give each worker its own", err)
	}
	if err != nil {
		return fmt.Errorf("WEIR_HTTP_ADDR: %w", err)
	}
	server := &http.Server{
		Handler:           w.routes(listener.Addr().(*net.TCPAddr).IP.IsLoopback()),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(w.Log.Handler(), slog.LevelWarn),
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
	w.Log.Info("listening", "address", listener.Addr().String())
	return nil
}

func (w *worker) routes(loopback bool) http.Handler {
	access := api.Config{
		AdminToken: string(w.Settings.AdminToken), ViewerToken: string(w.Settings.ViewerToken),
		Loopback: loopback, Pool: w.Settings.Pool,
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(rw http.ResponseWriter, _ *http.Request) { plain(rw, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", w.ready)
	service := admin.New(w.Store)
	adminAPI := api.Handler(service, access)
	mux.Handle(api.Prefix+"/", adminAPI)
	m := metrics.New(metrics.Config{Settings: w.Settings, Store: w.Store, Admin: service, Health: w.health, Log: w.Log})
	w.observer, w.Store, w.closers = m, m.Watch(w.Store), append(w.closers, m.Close)
	mux.Handle("GET /metrics", m.Handler(adminAPI))
	mux.Handle("/", dashboard.Handler(access))
	return mux
}

func (w *worker) ready(rw http.ResponseWriter, _ *http.Request) {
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
