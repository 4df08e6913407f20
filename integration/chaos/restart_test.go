package chaos

import (
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// restartUnderAKafkaSink has a pool on an unkeyed source, and at full size another on a keyed one. The backlogged
// tenants go through the delay topic.
func restartUnderAKafkaSink(t *testing.T, cluster *kafkaCluster) {
	waiting, prompt := rig.Tenants("backlogged", 2), rig.Tenants("prompt", rig.Size(4, 30))
	var pools []*sinkPool
	for _, kind := range rig.Size([]rig.Kind{rig.KafkaUnkeyed}, []rig.Kind{rig.KafkaKeyed, rig.KafkaUnkeyed}) {
		p := &sinkPool{kind: kind, topic: cluster.Topic(rig.Partitions)}
		p.Pool = rig.NewOn(t, rig.NewKafka(t, cluster.Cluster, kind), pgtest.URL(t), "WEIR_SINK=kafka:"+p.topic, "WEIR_SHARDS=4")
		p.Run("limit", "set", "backlogged-*", "20/s")
		p.Start(rig.Size(1, 3))
		for _, tenant := range waiting {
			p.Dump(tenant, 200)
		}
		p.end = []func(){p.Flow(rig.Traffic{Tenants: waiting, Rate: 22}), p.Flow(rig.Traffic{Tenants: prompt, Rate: rig.Size(20.0, 50)})}
		pools = append(pools, p)
	}
	catchUp := func() {
		for _, p := range pools {
			p.awaitCounted(prompt...)
		}
	}
	catchUp()
	for range rig.Size(1, 2) {
		cluster.rollingRestart(catchUp)
	}
	for _, p := range pools {
		for _, end := range p.end {
			end()
		}
		p.Run("limit", "delete", "backlogged-*")
		p.awaitCounted(append(waiting, prompt...)...)
		p.Stop()
		h := p.History()
		for _, r := range rig.ReadTopic(t, cluster.Cluster, p.topic) {
			h.Requests = append(h.Requests, checker.Request{
				Tenant: rig.Header(r, "Weir-Tenant"), ID: rig.Header(r, rig.IDHeader), Key: rig.Header(r, "Idempotency-Key"), Accepted: true,
			})
		}
		t.Logf("%s: %d messages were published; the sink has %d, of which %d are duplicates; the pool counted %+v",
			p.kind, len(h.Published), len(h.Requests), len(h.Duplicates()), p.Overview().Totals)
		rig.Check(t, rig.CheckClean(h)...)
	}
}

// sinkPool delivers to a topic.
type sinkPool struct {
	*rig.Pool
	kind  rig.Kind
	topic string
	end   []func()
}

// awaitCounted waits until the pool has counted as delivered what the tenants have published so far.
func (p *sinkPool) awaitCounted(tenants ...string) {
	published := map[string]int{}
	for _, tenant := range tenants {
		published[tenant] = max(p.Published(tenant), 1)
	}
	p.AwaitCounted(published)
}
