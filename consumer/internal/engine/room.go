package engine

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/shell"
	"github.com/weir/weir/internal/store"
)

const (
	// Garbage counts against the delay log's size once it is over one part in freeGarbage of that.
	// Without that slack, a full pool that drains could take in nothing between two trims.
	freeGarbage = 8
	// largestEvery spaces the looks at every lane of a full pool.
	largestEvery = 2 * time.Second
)

// room is how the pool stands with WEIR_DELAY_MAX_BYTES, by the last view.
type room struct {
	full bool
	// littered says that garbage may soon stop intake, so that trims must not wait.
	littered bool
}

// setRoom tells intake how much more the pool may take in.
func (s *session) setRoom(view store.View) {
	var waiting, garbage int64
	var largest store.Largest
	most, stalled := s.cfg.DelayMaxBytes, false
	for _, row := range view.Shards {
		waiting, garbage, stalled = waiting+row.Bytes, garbage+row.Garbage, stalled || row.Stalled
		if row.Largest.Bytes > largest.Bytes {
			largest = row.Largest
		}
	}
	left := most - waiting - max(garbage-most/freeGarbage, 0)
	s.room = room{full: left <= 0, littered: garbage > most/freeGarbage/2 && waiting+garbage > most/2}
	var problem error
	if s.room.full {
		problem = whyFull(most, waiting, garbage, largest)
	}
	if s.cfg.Health.Report("backlog size", problem); s.awaitsClasses(view) || stalled {
		left = 0
	}
	s.io.SetRoom(left)
}

func whyFull(most, waiting, garbage int64, largest store.Largest) error {
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	text := fmt.Sprintf("waiting messages have reached WEIR_DELAY_MAX_BYTES (%s)", size(most))
	if waiting < most {
		text = fmt.Sprintf("%s of waiting messages and %s that have yet to be trimmed have reached WEIR_DELAY_MAX_BYTES (%s)",
			size(waiting), size(garbage), size(most))
	}
	if text += "; the source is not read until some have gone"; largest.Bytes < most/4 {
		return errors.New(text)
	}
	// A purge would not end it, since the source may hold many times as much. This leaves the tenant a tenth at most.
	backlog := int64(1)
	for fit := most / 10 / (largest.Bytes / largest.Messages) / largest.Lanes; backlog*10 <= fit; {
		backlog *= 10
	}
	name := shell.Word(largest.Tenant)
	if strings.HasPrefix(largest.Tenant, "-") {
		name = "-- " + name
	}
	if strings.Contains(largest.Tenant, "*") {
		name = "--exact " + name
	}
	return fmt.Errorf("%s. Tenant %q has %s of them: `weir limit set --max-backlog %d %s` has the rest of its messages overflow, "+
		"as dead letters unless its rule says --overflow drop", text, largest.Tenant, size(largest.Bytes), backlog, name)
}

// largest is what a shard last found of its tenants' sizes, and when.
type largest struct {
	store.Largest
	at when.Instant
}

// findLargest returns nothing unless the pool is full.
func (sh *shard) findLargest() store.Largest {
	found := &sh.largest
	if !sh.s.room.full {
		return store.Largest{}
	}
	if sh.s.now.Sub(found.at) < largestEvery {
		return found.Largest
	}
	*found = largest{at: sh.s.now}
	for _, root := range sh.lanes {
		if root.class != "" {
			continue
		}
		sum := store.Largest{Tenant: root.tenant}
		for l := range root.withClasses {
			if total := l.queue.Count().Total(); total.Count > 0 {
				sum.Messages, sum.Bytes, sum.Lanes = sum.Messages+total.Count, sum.Bytes+total.Bytes, sum.Lanes+1
			}
		}
		if sum.Bytes > found.Bytes {
			found.Largest = sum
		}
	}
	return found.Largest
}
