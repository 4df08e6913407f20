package checker

import (
	"testing"
	"time"
)

func TestInFlightCountsOverlapsAndNotSuccessors(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	work := []Work{{second(0), second(4)}, {second(4), second(20)}, {second(3), second(5)}, {second(30), second(31)}}
	if peak, mean := InFlight(work, second(2), second(10)); peak != 2 || mean != 1.25 {
		t.Errorf("the peak is %d, and the mean %v", peak, mean)
	}
}
