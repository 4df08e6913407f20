package chaos

import (
	"bytes"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/proxytest"
)

func (s *storm) workerFaults() []fault {
	return []fault{
		{"worker killed", s.killOne},
		{"all workers killed", s.killEveryone},
		{"worker frozen", s.freezeOne},
		{"worker frozen in a transaction", s.freezeInTransaction},
		{"1 to 5 to 1 workers", s.resize},
	}
}

// victim picks a worker that owns tenants, and returns those too.
func (s *storm) victim() (*rig.Worker, []string) {
	return s.Owner(s.tenants[s.random.IntN(len(s.tenants))], s.tenants)
}

func (s *storm) killOne() {
	w, orphans := s.victim()
	w.Kill()
	s.lostCommits(orphans)
	s.grow(poolSize)
}

func (s *storm) killEveryone() {
	killAll(s.Pool)
	s.lostCommits(s.tenants)
	s.linger()
	s.grow(poolSize)
}

func (s *storm) freezeOne() {
	w, orphans := s.victim()
	s.freezePastLease(w, orphans, func() {})
}

// freezeInTransaction stops a worker whose commit has taken its locks, and whose COMMIT has not arrived.
// That arrives once the worker wakes.
func (s *storm) freezeInTransaction() {
	w, orphans := s.victim()
	observer := s.connect()
	defer observer.Close(s.t.Context())
	release, ended := make(chan struct{}), s.sessionsEnded(observer)
	proxytest.Trap{ToServer: true, Find: beforeCommit, Release: release}.Set(s.t, s.links[w])()
	s.freezePastLease(w, orphans, func() { s.awaitStalledTransaction(observer, ended) })
	close(release)
}

// beforeCommit finds where the Parse message of COMMIT starts, in the transaction that renews a worker's leases.
func beforeCommit(data []byte) int {
	const typeAndLength = 5
	if !bytes.Contains(data, []byte("weir.renew(")) {
		return -1
	}
	return bytes.LastIndex(data, []byte("\x00COMMIT\x00")) - typeAndLength
}

// freezePastLease keeps a worker stopped until the others serve its tenants.
func (s *storm) freezePastLease(w *rig.Worker, orphans []string, meanwhile func()) {
	w.Freeze()
	frozen := time.Now()
	s.lostCommits(orphans)
	meanwhile()
	// One of these may have been on its way.
	s.AwaitProgress(orphans, 2)
	s.linger()
	s.freezes = append(s.freezes, freeze{orphans, frozen, time.Now()})
	w.Thaw()
}

func (s *storm) resize() {
	for _, size := range []int{1, 5, 1} {
		s.grow(size)
		for workers := s.Workers(); len(workers) > size; workers = s.Workers() {
			workers[s.random.IntN(len(workers))].Stop()
		}
		s.settle()
	}
	s.grow(poolSize)
}
