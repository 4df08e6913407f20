package admin

import "github.com/weir/weir/internal/store"

// Wait is how long a tenant's latest delivered messages took, from being read from the source to
// the start of the call that delivered them.
type Wait struct {
	Messages   int     `json:"messages" doc:"How many of the latest deliveries these figures are of: 100 at most."`
	P50Seconds float64 `json:"p50_seconds" doc:"Half of them waited no longer, from being read to the start of their last call. It is within 5%."`
	P90Seconds float64 `json:"p90_seconds"`
	P99Seconds float64 `json:"p99_seconds"`
}

func waitOf(w store.Waits) *Wait {
	if len(w) == 0 {
		return nil
	}
	return &Wait{len(w), seconds(w.Percentile(50)), seconds(w.Percentile(90)), seconds(w.Percentile(99))}
}
