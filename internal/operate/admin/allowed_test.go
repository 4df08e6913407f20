package admin

import (
	"testing"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

func TestAllowedRate(t *testing.T) {
	costly := store.Counters{Delivered: 10, Cost: 1000}
	for _, c := range []struct {
		limit    string
		counters store.Counters
		want     float64
	}{
		{"120/min", store.Counters{}, 2},
		{"10000/day fixed + 20/s", store.Counters{}, 20},
		{"600/min messages + 90000/min", costly, 10},
		{"600/min messages + 30000/min", costly, 5},
	} {
		limits, err := throttle.Parse(c.limit)
		if err != nil {
			t.Fatal(err)
		}
		if got := *allowedRate(limits, c.counters); got != c.want {
			t.Errorf("%s allows %v a second, want %v", c.limit, got, c.want)
		}
	}
	if got := allowedRate(nil, costly); got != nil {
		t.Errorf("unlimited allows %v a second", *got)
	}
}
