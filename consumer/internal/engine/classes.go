package engine

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

const (
	// Past maxClasses, a tenant's further classes share the lane of crowdClass.
	maxClasses = 1000
	crowdClass = "*"
)

// family is the lanes of a tenant that has classes. Its root is the lane of the class "". The root's
// account, row and rate are the tenant's, so a tenant without classes needs no more than one lane.
type family struct {
	root    *lane
	classes map[string]*lane
	// calls counts those in flight from all the lanes.
	calls int
	line  fair.Line[*lane]
	// first led the line at the last review.
	first *lane
	// expectedAt is when a lane last asked for the tenant's limits to be prepaid.
	expectedAt when.Instant
}

// kin is a lane's part in its family.
type kin struct {
	*family
	place fair.Place[*lane]
	// admitted says that the class's messages come here, and not to the crowd's lane.
	admitted bool
	// fetchingSince is when the lane had its turn, and lacked the message or its prepaid units.
	// asideUntil is the end of a time in which it lets the others pass, for want of a slot.
	fetchingSince, asideUntil when.Instant
}

// classFormat is what the pool's format has to be for this worker's intake.
func (s *session) classFormat() int {
	if s.cfg.Extract.Classifies() {
		return store.SecondFormat
	}
	return 0
}

// awaitsClasses holds intake for the moment that the format takes to rise. Older workers can stay
// for long, so beside them intake goes on, and gives no message a class.
func (s *session) awaitsClasses(view store.View) bool {
	switch format := s.classFormat(); {
	case s.keeper.Format() >= format:
		s.io.AllowClasses()
	case len(view.OlderThan(format)) == 0:
		return true
	case !s.tenure.classless:
		s.tenure.classless = true
		s.cfg.Log.Warn("WEIR_CLASS_FROM takes effect once the workers of the earlier release have left")
	}
	return false
}

// root returns the lane that has the tenant's account.
func (l *lane) root() *lane {
	if l.kin == nil {
		return l
	}
	return l.kin.root
}

// headsFamily reports whether the lane's account is shared with other lanes.
func (l *lane) headsFamily() bool { return l.kin != nil && l.class == "" }

// withRoot yields the lanes whose accounts this one's messages are charged to: the root, and itself.
func (l *lane) withRoot(yield func(*lane) bool) {
	if yield(l.root()) && l.class != "" {
		yield(l)
	}
}

// withClasses yields all lanes of a root's tenant.
func (l *lane) withClasses(yield func(*lane) bool) {
	if l.kin == nil {
		yield(l)
	} else {
		l.kin.lanes(yield)
	}
}

// lanes yields the root, and then the classes in no order.
func (f *family) lanes(yield func(*lane) bool) {
	if !yield(f.root) {
		return
	}
	for _, l := range f.classes {
		if !yield(l) {
			return
		}
	}
}

// adoptClass makes a new lane one of the root's family.
func (l *lane) adoptClass(class *lane) {
	if l.kin == nil {
		f := &family{root: l, classes: make(map[string]*lane), calls: l.calls(), expectedAt: l.s.now}
		l.kin = &kin{family: f, place: fair.NewPlace(l)}
		l.touch()
	}
	class.kin = &kin{family: l.kin.family, place: fair.NewPlace(class)}
	l.kin.classes[class.class] = class
}

// evict forgets an idle class. With the last, the root is a plain lane again.
func (f *family) evict(l *lane) {
	if delete(f.classes, l.class); len(f.classes) == 0 {
		f.root.kin = nil
	}
	f.root.touch()
}

// laneOf returns the lane that a message joins. All waiting messages of one class are in one lane.
func (sh *shard) laneOf(m *message.Message) *lane {
	root, class := sh.lane(m.Tenant), m.Class
	if class == "" || class == crowdClass {
		return root
	}
	var l *lane
	if root.kin != nil {
		if root.kin.crowds(class) {
			class = crowdClass
		}
		l = root.kin.classes[class]
	}
	if l == nil {
		if l = sh.lane(message.LaneOf(m.Tenant, class)); class == crowdClass {
			l.setLastError(fmt.Sprintf("over %d classes are active, so further ones share the lane %s", maxClasses, crowdClass))
			sh.s.cfg.Log.Warn("a tenant has too many active classes, so further ones share one lane: check WEIR_CLASS_FROM", "tenant", m.Tenant)
		}
	}
	l.kin.admitted = true
	return l
}

// crowds reports whether a message of that class goes to the crowd's lane. While that lane has
// messages no other class is admitted, since some of them may be that class's.
func (f *family) crowds(class string) bool {
	own, crowd := f.classes[class], f.classes[crowdClass]
	if own != nil && own.kin.admitted {
		return false
	}
	inUse := crowd != nil && crowd.kin.admitted
	if inUse && crowd.shard.phase == recovering {
		return true // an open message goes back to where it was, whatever rule has come since
	}
	inUse = inUse && crowd.queue.Count().Len() > 0
	return (inUse || own == nil && len(f.classes) >= maxClasses) && !f.ruled(class)
}

// ruled reports whether a rule names the class. Such classes are few, and must keep their own terms.
func (f *family) ruled(class string) bool {
	l := f.root
	owners := [...]policy.Key{{Kind: policy.Default}, {Kind: policy.Cap}, {Kind: policy.Plan, Name: l.policy.Plan}, {Kind: policy.Tenant, Name: l.tenant}}
	return slices.ContainsFunc(owners[:], func(key policy.Key) bool {
		key.Class = class
		_, lasting := l.s.rules.set.Get(key)
		key.Temporary = true
		_, temporary := l.s.rules.set.Get(key)
		return lasting || temporary
	})
}

// lanesOf yields a tenant's lanes by priority and then age, or that of one class if one is named.
func (sh *shard) lanesOf(tenant, class string) iter.Seq[*lane] {
	l := sh.lanes[message.LaneOf(tenant, class)]
	switch {
	case l == nil:
		return func(func(*lane) bool) {}
	case l.kin == nil || class != "":
		return slices.Values([]*lane{l})
	}
	return slices.Values(slices.SortedFunc(l.kin.lanes, func(a, b *lane) int {
		return cmp.Or(b.policy.Priority-a.policy.Priority, cmp.Compare(a.queue.Oldest(), b.queue.Oldest()), cmp.Compare(a.class, b.class))
	}))
}
