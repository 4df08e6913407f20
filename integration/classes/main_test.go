// Package classes tests what docs/classes.md describes, on the built binary and at an HTTP receiver.
//
// They assert what a busy machine cannot change: counts, order, and upper bounds on what was sent.
// With WEIR_TEST_FULL=1 they have their true sizes, and assert latencies and rates too.
package classes

import (
	"flag"
	"slices"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

const customer = "acme"

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores. The command line overrides this.
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// shareTheMachine runs a test beside others, unless it is to be timed.
func shareTheMachine(t *testing.T) {
	if !rig.Full() {
		t.Parallel()
	}
}

func newPool(t *testing.T, kind rig.Kind, env ...string) *rig.Pool {
	t.Helper()
	return rig.New(t, kind, append(env, rig.ByClass, "WEIR_SHARDS=6", "WEIR_LEASE_TTL=5s")...)
}

// dump publishes n messages of each class, in turn.
func dump(p *rig.Pool, tenant string, n int, classes ...string) {
	var messages []rig.Message
	for range n {
		for _, class := range classes {
			m := p.Next(tenant)
			m.Class = class
			messages = append(messages, m)
		}
	}
	for batch := range slices.Chunk(messages, 1000) {
		p.Publish(batch...)
	}
}

// classOf returns the zero Class for one that the tenant lacks.
func classOf(t admin.Tenant, name string) admin.Class {
	if i := slices.IndexFunc(t.Classes, func(c admin.Class) bool { return c.Class == name }); i >= 0 {
		return t.Classes[i]
	}
	return admin.Class{}
}
