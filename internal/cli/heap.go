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

// Go lets a heap double before it collects. Messages turn a small heap over many times a second, so
// that may grow by smallRoom. A large one has very many lanes or a large buffer, and those last, so it
// may double only up to modestHeap.
const (
	smallRoom, modestHeap   = 64 << 20, 200 << 20
	leastGrowth, mostGrowth = 25, 300 // percent
)

func heapGrowth(live uint64) (percent int) {
	size := int64(max(live, 1))
	room := min(max(size, smallRoom), modestHeap-size)
	return int(min(max(100*room/size, leastGrowth), mostGrowth))
}

// boundHeapGrowth leaves the collector alone if GOGC is set.
func boundHeapGrowth() (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		live, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 100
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
