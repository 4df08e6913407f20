package checker

import (
	"testing"
	"time"
)

func TestTheMeanInFlightCountsWhatLiesInTheScope(t *testing.T) {
	var h History
	for _, span := range [][2]int64{{0, 4}, {4, 20}, {3, 5}, {30, 31}} {
		h.Requests = append(h.Requests, Request{At: time.Unix(span[0], 0), Took: time.Duration(span[1]-span[0]) * time.Second})
	}
	if mean := h.MeanInFlight(Scope{From: time.Unix(2, 0), To: time.Unix(10, 0)}); mean != 1.25 {
		t.Errorf("the mean is %v", mean)
	}
}
