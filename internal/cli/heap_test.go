package cli

import "testing"

func TestASmallHeapIsCollectedLaterAndALargeOneSooner(t *testing.T) {
	for live, want := range map[uint64]int{0: 300, 32 << 20: 200, 100 << 20: 100, 125 << 20: 60, 10 << 30: 25} {
		if got := heapGrowth(live); got != want {
			t.Errorf("a heap of %d bytes may grow by %d%%; want %d%%", live, got, want)
		}
	}
}
