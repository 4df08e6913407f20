package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/message/delivery"
)

// seeds returns the seeds from first up to end. WEIR_TEST_SEEDS is a count, or a range such as 5000-5999.
func seeds(t *testing.T) (first, end uint64) {
	from, to, isRange := strings.Cut(cmp.Or(os.Getenv("WEIR_TEST_SEEDS"), "200"), "-")
	number := func(text string) uint64 {
		n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
		if err != nil {
			t.Fatalf("WEIR_TEST_SEEDS needs a count, or a range such as 5000-5999: %v", err)
		}
		return n
	}
	if !isRange {
		return 0, number(from)
	}
	if number(from) > number(to) {
		t.Fatalf("WEIR_TEST_SEEDS ends at %s, before it starts at %s", to, from)
	}
	return number(from), number(to) + 1
}

// TestSeeds also fails if a kind of situation has become rare, since the seeds would then pass without testing it.
func TestSeeds(t *testing.T) {
	t.Parallel()
	const oneIn = 50
	var mu sync.Mutex
	ran, reached := 0, map[string]int{}
	t.Cleanup(func() {
		for _, name := range slices.Sorted(maps.Keys(situations)) {
			if t.Logf("%d of %d seeds reached %s", reached[name], ran, name); reached[name] < ran/oneIn {
				t.Errorf("fewer than one seed in %d reached %s", oneIn, name)
			}
		}
	})
	for seed, end := seeds(t); seed < end; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := runStorm(t, seed)
				mu.Lock()
				defer mu.Unlock()
				ran++
				for name, happened := range situations {
					if happened(s) {
						reached[name]++
					}
				}
			})
		})
	}
}

// situations are told by what the workers were seen to do, and not by what the seed planned.
var situations = map[string]func(s *storm) bool{
	"a flood: 1,000 deferred":                           func(s *storm) bool { return s.totals().Deferred >= 1000 },
	"parking: 1,000 messages read again from the inbox": func(s *storm) bool { return s.calls["parked"] >= 1000 },
	"paging of the backlog index":                       func(s *storm) bool { return s.calls["Runs"] > 0 },
	"dormant tenants: 3 rows recalled":                  func(s *storm) bool { return s.dormant && s.calls["recalled"] >= 3 },
	"a class that was recalled":                         func(s *storm) bool { return s.calls["recalled classes"] > 0 },
	"compaction of the delay log":                       func(s *storm) bool { return s.calls["moved"] > 0 },
	"a full delay log":                                  func(s *storm) bool { return s.logged("WEIR_DELAY_MAX_BYTES") },
	"a message passed by reference":                     func(s *storm) bool { return s.calls["Blob"] > 0 },
	"a high rate: 1,000 requests in a second":           func(s *storm) bool { return s.busiestSecond() >= 1000 },
	"rapid edits: 40 reads of changed rules":            func(s *storm) bool { return s.calls["changed rules"] >= 40 },
	"several lanes in one call":                         func(s *storm) bool { return s.calls["shared calls"] > 0 },
	"a panic of the sink":                               func(s *storm) bool { return s.logged("the sink panicked") },
	"a worker that was fenced":                          func(s *storm) bool { return s.logged("the leases were taken over") },
	"a dead letter of a message that is always busy":    func(s *storm) bool { return s.buried(func(r *request) bool { return r.busy != nil }) },
	"a run of 400 that was no longer believed":          func(s *storm) bool { return s.repeated(func(r *request) bool { return r.rejected && !r.troubled() }) },
	"a wait of the whole account": func(s *storm) bool {
		return s.repeated(func(r *request) bool { return s.scopeOf(r) == delivery.ScopePool && r.answer.Wait > 0 })
	},
	"a wait of a whole class": func(s *storm) bool {
		return s.repeated(func(r *request) bool { return s.scopeOf(r) == delivery.ScopeClass })
	},
	"a lent call that was delivered": func(s *storm) bool {
		return slices.ContainsFunc(s.sends, func(r request) bool { return r.accepted && r.lent() })
	},
	"a lent call that was made again": func(s *storm) bool { return s.repeated((*request).lent) },
	"a class cap's concurrency in full use": func(s *storm) bool {
		return slices.ContainsFunc(s.caps, func(c capPlan) bool {
			return c.class != "" && c.concurrency > 0 && s.all.CheckConcurrency(c.concurrency-1, c.scope()) != nil
		})
	},
	"a refused connection": func(s *storm) bool { return s.repeated(func(r *request) bool { return r.answer.Unsent }) },
	"a settled cost that a crash may have lost": func(s *storm) bool {
		return s.repeated(func(r *request) bool { return r.answer.Settled && r.troubled() })
	},
	"a skipped message":                 func(s *storm) bool { return s.totals().Dropped > 0 },
	"receipts that could not be stored": func(s *storm) bool { return s.logged("until they can be stored") },
	"more calls than slots":             func(s *storm) bool { return s.checkCalls(s.engine.Slots) != nil },
	"the shared cap":                    func(s *storm) bool { return s.calls["UpdateCap"] > 0 },
}

func (p *pool) logged(text string) bool {
	return slices.ContainsFunc(p.history, func(line string) bool { return strings.Contains(line, text) })
}

// repeated reports whether a message was sent again after such a request.
func (s *storm) repeated(such func(*request) bool) bool {
	return slices.ContainsFunc(s.tries, func(tries []*request) bool { return len(tries) > 1 && slices.ContainsFunc(tries[:len(tries)-1], such) })
}

// buried reports whether such a request was the last of a dead letter.
func (s *storm) buried(such func(*request) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.dead)), func(id int) bool { return len(s.tries[id]) > 0 && such(s.tries[id][len(s.tries[id])-1]) })
}
