// Package chaos runs the built binary on real servers while workers, servers and connections fail.
//
// By default a storm deals each fault once. WEIR_TEST_CHAOS=20m deals them for that long, as WEIR_TEST_FULL=1 does.
// Such a long storm also holds the pool to real-time figures, so it needs an idle machine.
// WEIR_TEST_SEED repeats the schedule of a seed that a storm has logged.
package chaos

import (
	"flag"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

// shortLease makes takeovers quick, and still outlasts the stalls of a busy machine.
const (
	shortLease    = 3 * time.Second
	shortLeaseEnv = "WEIR_LEASE_TTL=3s"
)

func TestMain(m *testing.M) {
	// These tests mostly wait. The storms start at once, and the others take turns beside them.
	// The command line overrides this.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

var turns = make(chan struct{}, 3)

// inTurn runs the test beside the storms and a few others.
func inTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

// onEach runs the test on each kind of source, in turn.
func onEach(t *testing.T, kinds []rig.Kind, test func(*testing.T, rig.Kind)) {
	t.Parallel()
	rig.Each(t, kinds, func(t *testing.T, kind rig.Kind) {
		inTurn(t)
		test(t, kind)
	})
}

func killAll(p *rig.Pool) {
	for _, w := range p.Workers() {
		w.Kill()
	}
}

func within(t, from, to time.Time) bool { return !t.Before(from) && t.Before(to) }
