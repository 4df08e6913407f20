package policy

import (
	"cmp"
	"encoding/json"
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/internal/policy/calendar"
)

// Set holds a pool's rules. The zero value is empty. It is not safe for concurrent use, not even
// by readers. Settings passed in or handed out are shared: do not change what they point to.
type Set struct {
	tables  map[Kind]*table
	classes map[owner]*classTable
	// distinct holds each different Settings once, by its JSON, since most overrides are alike.
	distinct map[string]*shared

	// Apply derives these from the tables.
	patterns      []pattern // most specific first
	pausePatterns []pattern
	// These are the patterns of tenants that have class rules.
	classedPatterns, classedPauses []pattern
	expiries                       []time.Time // sorted

	// common caches the policies of tenants with no rule of their own. It is valid while exactly
	// expired of the expiries have passed.
	common        map[cohort]*Policy
	commonClasses map[classCohort]*Policy
	expired       int
	// schedules holds each that was needed since the last Apply, once.
	schedules map[localHours]*calendar.Schedule
}

// table holds the rules of one kind, by name.
type table struct {
	lasting   map[string]*shared
	temporary map[string]expiring
}

func newTable() table { return table{lasting: map[string]*shared{}, temporary: map[string]expiring{}} }

func (t *table) has(name string) bool {
	return t.lasting[name] != nil || t.temporary[name].shared != nil
}

// names yields each name once.
func (t *table) names(yield func(string) bool) {
	for name := range t.lasting {
		if !yield(name) {
			return
		}
	}
	for name := range t.temporary {
		if t.lasting[name] == nil && !yield(name) {
			return
		}
	}
}

type shared struct {
	Settings
	id    string
	users int
}

type expiring struct {
	*shared
	at time.Time
}

// Apply stores the rules in order, and removes those marked Deleted. Only the first may be Everything.
func (s *Set) Apply(changes []Rule) {
	if len(changes) > 0 && changes[0].Kind == Everything {
		*s, changes = Set{}, changes[1:]
	}
	if len(changes) == 0 {
		return
	}
	if s.tables == nil {
		s.tables, s.classes, s.distinct = map[Kind]*table{}, map[owner]*classTable{}, map[string]*shared{}
	}
	var patterns, expiries bool
	for _, r := range changes {
		s.change(r)
		patterns = patterns || r.Kind == Pattern || r.Kind == PausePattern
		expiries = expiries || r.Temporary
	}
	if patterns {
		s.patterns, s.pausePatterns = s.compileAll(Pattern), s.compileAll(PausePattern)
		s.classedPatterns, s.classedPauses = s.classOwners(Pattern), s.classOwners(PausePattern)
	}
	if expiries {
		s.indexExpiries()
	}
	clear(s.common)
	s.schedules = map[localHours]*calendar.Schedule{}
	clear(s.commonClasses)
}

func (s *Set) change(r Rule) {
	if r.Class != "" {
		s.changeClass(r)
		return
	}
	if s.tables[r.Kind] == nil {
		s.tables[r.Kind] = new(newTable())
	}
	s.put(s.tables[r.Kind], r.Name, r)
}

func (s *Set) put(t *table, name string, r Rule) {
	if r.Temporary {
		s.release(t.temporary[name].shared)
		delete(t.temporary, name)
	} else {
		s.release(t.lasting[name])
		delete(t.lasting, name)
	}
	switch {
	case r.Deleted:
	case r.Temporary:
		t.temporary[name] = expiring{s.share(r.Settings), r.ExpiresAt}
	default:
		t.lasting[name] = s.share(r.Settings)
	}
}

func (s *Set) share(settings Settings) *shared {
	id, err := json.Marshal(settings)
	if err != nil {
		return &shared{Settings: settings, users: 1} // without an identity it stays unshared
	}
	one := s.distinct[string(id)]
	if one == nil {
		one = &shared{Settings: settings, id: string(id)}
		s.distinct[one.id] = one
	}
	one.users++
	return one
}

func (s *Set) release(one *shared) {
	if one == nil {
		return
	}
	if one.users--; one.users == 0 {
		delete(s.distinct, one.id)
	}
}

func (s *Set) compileAll(kind Kind) (patterns []pattern) {
	t := s.tables[kind]
	if t == nil {
		return nil
	}
	for name := range t.names {
		patterns = append(patterns, compile(name))
	}
	slices.SortFunc(patterns, mostSpecificFirst)
	return patterns
}

func (s *Set) indexExpiries() {
	s.expiries = s.expiries[:0]
	for _, t := range s.tables {
		for _, e := range t.temporary {
			s.expiries = append(s.expiries, e.at)
		}
	}
	for _, t := range s.classes {
		for _, e := range t.temporary {
			s.expiries = append(s.expiries, e.at)
		}
	}
	slices.SortFunc(s.expiries, time.Time.Compare)
}

// expiredBy counts the temporary rules that no longer apply.
func (s *Set) expiredBy(now time.Time) int {
	return sort.Search(len(s.expiries), func(i int) bool { return s.expiries[i].After(now) })
}

// NextExpiry is the first time after now at which a rule expires, or zero if there is none.
func (s *Set) NextExpiry(now time.Time) time.Time {
	if i := s.expiredBy(now); i < len(s.expiries) {
		return s.expiries[i]
	}
	return time.Time{}
}

// Get returns a stored rule, expired or not.
func (s *Set) Get(key Key) (Rule, bool) {
	t, name := s.tables[key.Kind], key.Name
	if key.Class != "" {
		if t, name = nil, key.Class; s.classes[owner{key.Kind, key.Name}] != nil {
			t = &s.classes[owner{key.Kind, key.Name}].table
		}
	}
	if t == nil {
		return Rule{}, false
	}
	found := expiring{shared: t.lasting[name]}
	if key.Temporary {
		found = t.temporary[name]
	}
	if found.shared == nil {
		return Rule{}, false
	}
	return Rule{Key: key, Settings: found.Settings, ExpiresAt: found.at}, true
}

// Rules returns every stored rule, expired or not, in the order of Key.Compare.
func (s *Set) Rules() []Rule {
	var keys []Key
	for kind, t := range s.tables {
		for name := range t.lasting {
			keys = append(keys, Key{Kind: kind, Name: name})
		}
		for name := range t.temporary {
			keys = append(keys, Key{Kind: kind, Name: name, Temporary: true})
		}
	}
	for o, t := range s.classes {
		for class := range t.lasting {
			keys = append(keys, Key{Kind: o.kind, Name: o.name, Class: class})
		}
		for class := range t.temporary {
			keys = append(keys, Key{Kind: o.kind, Name: o.name, Class: class, Temporary: true})
		}
	}
	slices.SortFunc(keys, Key.Compare)
	rules := make([]Rule, len(keys))
	for i, key := range keys {
		rules[i], _ = s.Get(key)
	}
	return rules
}

var kindOrder = []Kind{Environment, Default, Cap, Plan, Pattern, Tenant, Pause, PausePattern}

// Compare orders keys by kind, from the whole pool's to one tenant's and then pauses, next by
// name and class, and lasting before temporary.
func (k Key) Compare(o Key) int {
	switch {
	case k.Kind != o.Kind:
		return cmp.Or(slices.Index(kindOrder, k.Kind)-slices.Index(kindOrder, o.Kind), cmp.Compare(k.Kind, o.Kind))
	case k.Name != o.Name:
		return cmp.Compare(k.Name, o.Name)
	case k.Class != o.Class:
		return cmp.Compare(k.Class, o.Class)
	case k.Temporary == o.Temporary:
		return 0
	case k.Temporary:
		return 1
	}
	return -1
}
