// Package natstest gives tests real NATS servers with JetStream, in process and on loopback.
package natstest

import (
	"fmt"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// patience bounds every wait. It is long because test machines are often overloaded.
const patience = time.Minute

// Server is a NATS server that stops when the test ends. Call its methods from one goroutine at a time.
type Server struct {
	t       testing.TB
	opts    *server.Options
	url     string
	running *server.Server
}

// Start starts a server on a free port, with its store in a temporary directory.
func Start(t testing.TB, opts ...func(*server.Options)) *Server {
	t.Helper()
	s := &Server{t: t, opts: &server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
		JetStream: true, StoreDir: t.TempDir(),
		// Streams reserve their maximum size, which must not depend on the free disk.
		JetStreamMaxStore: 1 << 40, JetStreamMaxMemory: 1 << 30,
	}}
	t.Cleanup(s.Stop)
	s.RestartWith(opts...)
	s.url = s.running.ClientURL()
	return s
}

// StartCluster starts n servers, at least 2, as one JetStream cluster, and waits until its leader knows them all.
func StartCluster(t testing.TB, n int, opts ...func(*server.Options)) []*Server {
	t.Helper()
	// Each route port stays taken until its server starts, so that nothing else is dialled there.
	reserved := make([]net.Listener, n)
	routes := make([]*url.URL, n)
	for i := range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		reserved[i], routes[i] = l, &url.URL{Scheme: "nats", Host: l.Addr().String()}
	}
	servers := make([]*Server, n)
	for i, l := range reserved {
		servers[i] = Start(t, func(o *server.Options) {
			o.ServerName = fmt.Sprintf("n%d", i+1)
			o.Cluster = server.ClusterOpts{Name: "test", Host: o.Host, Port: l.Addr().(*net.TCPAddr).Port}
			o.Routes = routes
			for _, opt := range opts {
				opt(o)
			}
			l.Close()
		})
	}
	for deadline := time.Now().Add(patience); !formed(servers); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the NATS cluster did not form")
		}
	}
	return servers
}

func formed(servers []*Server) bool {
	peers := 0
	for _, s := range servers {
		if !s.running.JetStreamIsCurrent() {
			return false
		}
		peers = max(peers, len(s.running.JetStreamClusterPeers()))
	}
	return peers == len(servers)
}

// URL returns the client URL. It stays the same through Restart.
func (s *Server) URL() string { return s.url }

// Name returns the server's name, as it appears in a stream's cluster information.
func (s *Server) Name() string { return s.opts.ServerName }

// Stop shuts the server down, if it is running, and keeps its store.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Restart stops the server if it is running, and starts it on the same port and store.
func (s *Server) Restart() {
	s.t.Helper()
	s.RestartWith()
}

// RestartWith is Restart with lasting changes to the options.
func (s *Server) RestartWith(changes ...func(*server.Options)) {
	s.t.Helper()
	s.Stop()
	for _, change := range changes {
		change(s.opts)
	}
	running, err := server.NewServer(s.opts.Clone())
	if err != nil {
		s.t.Fatalf("configure NATS server: %v", err)
	}
	s.running = running
	running.Start()
	if !running.ReadyForConnections(patience) {
		s.t.Fatal("the NATS server did not start")
	}
	s.opts.Port = running.Addr().(*net.TCPAddr).Port
}

// JetStream returns a client on a new connection, closed when the test ends. Like a worker's, it
// reconnects for ever and buffers nothing meanwhile.
func (s *Server) JetStream(t testing.TB, opts ...nats.Option) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(s.url, append([]nats.Option{
		nats.Timeout(patience), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1),
		nats.ReconnectWait(50 * time.Millisecond), nats.ReconnectJitter(0, 0),
	}, opts...)...)
	if err != nil {
		t.Fatalf("connect to NATS: %v", err)
	}
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	if err != nil {
		t.Fatalf("open JetStream: %v", err)
	}
	return js
}
