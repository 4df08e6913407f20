package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/weir/weir/internal/wait"
)

// Go lets a heap double before it collects. A worker's is large only when it has very many lanes or a
// large buffer, and those last. So it may double only up to modestHeap, but always grow by leastGrowth percent.
const modestHeap, leastGrowth = 200 << 20, 25

func heapGrowth(live uint64) (percent int) {
	return min(max(int(100*modestHeap/max(live, 1<<20))-100, leastGrowth), 100)
}

// boundHeapGrowth leaves the collector alone if GOGC is set.
func boundHeapGrowth() (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		live, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, heapGrowth(0)
		defer debug.SetGCPercent(set)
		for wait.For(ctx, 200*time.Millisecond) {
			metrics.Read(live)
			if percent := heapGrowth(live[0].Value.Uint64()); percent != set {
				set = percent
				debug.SetGCPercent(percent)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
