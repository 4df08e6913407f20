package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/store"
)

func (s *storm) judgeClasses() {
	for _, r := range s.sends {
		if class := s.published[r.id].class; r.class != class {
			s.t.Errorf("message %d of the class %q was sent as %q", r.id, class, r.class)
			return
		}
		if opensAt := s.laneOf(r.tenant, r.class).opensAt; r.at.Add(clockJitter).Before(opensAt) {
			s.t.Errorf("message %d was sent before its hours%s", r.id, s.tell(r.id))
			return
		}
	}
	heldByOthers := slices.ContainsFunc(s.sends, func(r request) bool { return r.class == urgent && s.scopeOf(&r) == delivery.ScopeClass })
	if s.calm && !heldByOthers {
		for _, tenant := range s.tenants {
			s.judgePriority(tenant.name)
		}
	}
}

// classBehind names a class whose counters do not say what became of its messages, once all have ended.
func (s *storm) classBehind() string {
	s.dead = s.deadIDs()
	due := map[*lanePlan][2]int64{}
	for id, m := range s.published {
		if m.class != "" {
			l := s.laneOf(m.tenant, m.class)
			n := due[l]
			if n[0]++; s.ending(id) == receipt.Delivered {
				n[1]++
			}
			due[l] = n
		}
	}
	for l, n := range due {
		rows, err := s.store.Classes(s.t.Context(), l.tenant)
		s.must(err)
		var counted store.Counters
		if i := slices.IndexFunc(rows, func(row store.Tenant) bool { return row.Class == l.class }); i >= 0 {
			counted = rows[i].Counters
		}
		if n != [2]int64{counted.Received, counted.Delivered} {
			return fmt.Sprintf("%s %s has received and delivered %v, and counts %+v", l.tenant, l.class, n, counted)
		}
	}
	return ""
}

// judgePriority takes each urgent message that nothing of its own lane held. Once a later message of its partition has
// gone, it has surely been read. From then on other classes may pass it only for as long as it takes to fetch.
func (s *storm) judgePriority(tenant string) {
	const fetching = 2 * time.Second
	var freeAt time.Time // when the urgent lane's last call ended, and its backoff
	var passed []*request
	retrying := map[int]bool{}
	for i := range s.sends {
		r := &s.sends[i]
		switch {
		case r.tenant != tenant:
			continue
		case r.class != urgent:
			passed = append(passed, r)
			continue
		}
		first := slices.IndexFunc(passed, func(p *request) bool {
			return p.at.After(freeAt) && p.id > r.id && s.published[p.id].partition == s.published[r.id].partition && p.worker == r.worker
		})
		if first >= 0 && len(retrying) == 0 {
			if from, last := passed[first], passed[len(passed)-1]; last.at.Sub(from.at) > fetching && len(passed)-first > 3 {
				s.t.Errorf("%d messages of lower priority passed message %d, from %s to %s%s",
					len(passed)-first, r.id, from.at.Sub(s.start), last.at.Sub(s.start), s.tell(r.id))
				return
			}
		}
		ends := r.answered
		if delete(retrying, r.id); !r.accepted || r.unanswered {
			ends = ends.Add(7 * time.Second)
		}
		if r != s.tries[r.id][len(s.tries[r.id])-1] {
			retrying[r.id] = true
		}
		if passed = passed[:0]; ends.After(freeAt) {
			freeAt = ends
		}
	}
}
