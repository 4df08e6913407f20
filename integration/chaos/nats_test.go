package chaos

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/proxytest"
)

// natsCluster is three servers, which workers can reach only through a proxy each.
type natsCluster struct {
	*rig.NATSBroker
	t       *testing.T
	proxies []*proxytest.Proxy
}

func startNATS(t *testing.T) *natsCluster {
	servers := natstest.StartCluster(t, 3, func(o *server.Options) { o.Cluster.NoAdvertise = true })
	c := &natsCluster{NATSBroker: rig.NewNATS(t, servers), t: t}
	c.Persist = true
	for _, s := range servers {
		c.proxies = append(c.proxies, proxytest.Start(t, strings.TrimPrefix(s.URL(), "nats://")))
	}
	return c
}

func (c *natsCluster) env() string {
	var urls []string
	for _, p := range c.proxies {
		urls = append(urls, "nats://"+p.Addr)
	}
	return "WEIR_NATS_URL=" + strings.Join(urls, ",")
}

func (c *natsCluster) faults(s *storm) []fault {
	faults := []fault{
		{"NATS leader lost", func() { c.loseLeader(s) }},
		{"NATS restarted", func() { c.outage(s, s.linger) }},
		{"NATS cut mid-pull", c.cutMidPull},
	}
	if s.long() {
		faults = append(faults, fault{"NATS down past 60 reconnects", func() { c.outage(s, c.outlastReconnects) }})
	}
	return faults
}

// loseLeader stops the leader of the source, the inbox or the delay log, until the pool works without it.
func (c *natsCluster) loseLeader(s *storm) {
	streams := []string{rig.SourceStream, "weir-default-inbox", rig.DelayStream}
	leader := c.leaderOf(streams[s.random.IntN(len(streams))])
	leader.Stop()
	s.awaitReady()
	if leader != c.Servers[0] { // which is the only one that the publisher knows
		s.settle()
	}
	s.AwaitProgress([]string{"token", "leaky"}, 10)
	leader.Restart()
	for _, stream := range streams {
		c.leaderOf(stream)
	}
}

// leaderOf waits until all replicas of the stream are current, and returns the one that leads.
func (c *natsCluster) leaderOf(name string) (leader *natstest.Server) {
	rig.Await(c.t, "the replicas of "+name, func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
		defer cancel()
		stream, err := c.JS.Stream(ctx, name)
		if err != nil {
			return err
		}
		cluster := stream.CachedInfo().Cluster
		i := slices.IndexFunc(c.Servers, func(s *natstest.Server) bool { return s.Name() == cluster.Leader })
		current := 0
		for _, replica := range cluster.Replicas {
			if replica.Current {
				current++
			}
		}
		leader = c.Servers[max(i, 0)]
		return rig.Want(i >= 0 && current == len(c.Servers)-1, "%q leads, and %d others are current", cluster.Leader, current)
	})
	return leader
}

func (c *natsCluster) outage(s *storm, meanwhile func()) {
	for _, running := range c.Servers {
		running.Stop()
	}
	s.awaitNotReady("NATS")
	meanwhile()
	for _, stopped := range c.Servers {
		stopped.Restart()
	}
}

// outlastReconnects waits until the workers have tried each server more often than nats.go does by default.
func (c *natsCluster) outlastReconnects() {
	for _, p := range c.proxies {
		p.Refused.Store(0)
	}
	for _, p := range c.proxies {
		rig.Await(c.t, "the workers to keep reconnecting", func() error {
			tries := p.Refused.Load()
			return rig.Want(tries > poolSize*(nats.DefaultMaxReconnect+5), "they tried %d times", tries)
		})
	}
}

// cutMidPull ends the intake's connection inside a message that the server has delivered from the source.
func (c *natsCluster) cutMidPull() {
	proxytest.Trap{Find: func(data []byte) int {
		return bytes.Index(data, []byte("."+rig.SourceStream+"."+rig.Consumer+".1."))
	}}.Set(c.t, c.proxies...)()
}
