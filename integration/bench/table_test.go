package bench

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

var table []string

// row is what one run measured for a line of the table.
type row struct {
	work, figure, baseline string
	rank                   rank
}

// rank is the number by which a row's runs are ordered.
type rank struct {
	value  float64
	format string
}

func times(ratio float64) rank { return rank{ratio, "%.2f ×"} }

func seconds(d time.Duration) rank { return rank{d.Seconds(), "%.1f s"} }

func (r rank) String() string { return fmt.Sprintf(r.format, r.value) }

// story is one run, on servers of its own. It returns the same lines of the table each time.
type story func(*testing.B) []row

// median plays the story several times. Each line of the table is then that of its median run, baseline included.
func median(b *testing.B, s story) {
	text := cmp.Or(strings.TrimSpace(os.Getenv("WEIR_BENCH_RUNS")), "3")
	runs, err := strconv.Atoi(text)
	rig.Must(b, rig.Want(err == nil && runs >= 1 && runs <= 99, "WEIR_BENCH_RUNS is %q: want a count from 1 to 99", text))
	play(b, runs, s)
}

// once is for a story whose figure needs no repeat.
func once(b *testing.B, s story) { play(b, 1, s) }

func play(b *testing.B, runs int, s story) {
	start := time.Now()
	var results [][]row
	for run := range runs {
		if !b.Run(strconv.Itoa(run+1), func(b *testing.B) { results = append(results, s(b)) }) || b.Failed() {
			report(b.Name(), "failed", "", "")
			return
		}
	}
	if len(results) == 0 {
		return // -bench or -skip left out every run
	}
	for line := range results[0] {
		var rows []row
		for _, result := range results {
			rows = append(rows, result[line])
		}
		slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.rank.value, b.rank.value) })
		spread, middle := "one", rows[len(rows)/2]
		if len(rows) > 1 {
			spread = fmt.Sprintf("median of %d, from %v to %v", len(rows), rows[0].rank, rows[len(rows)-1].rank)
		}
		report(middle.work, middle.figure, middle.baseline, spread)
	}
	fmt.Printf("%s took %.0f s in all\n", b.Name(), time.Since(start).Seconds())
}

// part plays a part of a story as a benchmark of its own, so that its servers are gone before the next part.
func part[T any](b *testing.B, name string, measure func(*testing.B) T) T {
	var result *T
	b.Run(name, func(b *testing.B) { result = new(measure(b)) })
	rig.Must(b, rig.Want(result != nil, "the figures of %q are missing", name))
	return *result
}

// report prints a line now, and again in the table at the end.
func report(work, figure, baseline, runs string) {
	line := fmt.Sprintf("| %s | %s | %s | %s |", work, figure, baseline, runs)
	table = append(table, line)
	fmt.Println(line)
}
