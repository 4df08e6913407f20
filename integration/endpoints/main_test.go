// Package endpoints tests how a pool of three workers treats real kinds of endpoint: an LLM provider
// with one account for all tenants, and the webhook receivers of many customers.
//
// The tests assert only what a busy machine cannot change: counts, order, and upper bounds on what was sent.
// They are small unless WEIR_TEST_FULL is set, and log what they measured. The benchmark needs an idle machine.
package endpoints

import (
	"flag"
	"slices"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
)

const workers = 3

func TestMain(m *testing.M) {
	// The small tests mostly wait, so more of them fit than there are cores. The command line overrides this.
	if err := flag.Set("test.parallel", rig.Size("4", "1")); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// publish gives each tenant n messages, in rounds. Each is changed by edit.
func publish(p *rig.Pool, tenants []string, n int, edit func(*rig.Message)) {
	var messages []rig.Message
	for range n {
		for _, tenant := range tenants {
			m := p.Next(tenant)
			edit(&m)
			messages = append(messages, m)
		}
	}
	for batch := range slices.Chunk(messages, 1000) {
		p.Publish(batch...)
	}
}

// awaitTotals waits until the pool has stored that many deliveries and dead letters, or more.
func awaitTotals(t testing.TB, p *rig.Pool, delivered, dead int) {
	t.Helper()
	rig.Await(t, "the pool's totals", func() error {
		totals := p.Overview().Totals
		return rig.Want(int(totals.Delivered) >= delivered && int(totals.Dead) >= dead,
			"%d of %d are delivered, and %d of %d dead", totals.Delivered, delivered, totals.Dead, dead)
	})
}
