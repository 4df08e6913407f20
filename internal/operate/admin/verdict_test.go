package admin

import (
	"fmt"
	"slices"
	"testing"
)

func TestOneFindingForEachCause(t *testing.T) {
	workers := []Worker{{Name: "a", Live: true}, {Name: "b", Live: true, Problems: []string{"sink: 503"}}}
	for shard := range 16 {
		w := &workers[shard%2]
		for _, job := range []string{"inbox", "trim"} {
			w.Problems = append(w.Problems, fmt.Sprintf("shard %d %s: dial 10.0.0.%d:4222: connection refused", shard, job, shard))
		}
	}
	var v Verdict
	v.judgeProblems(workers)
	want := []string{"2 workers: shard 0 inbox: dial 10.0.0.0:4222: connection refused (and 31 more like it)", "worker b: sink: 503"}
	if got := mapped(v.Findings, func(f Finding) string { return f.Text }); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
