package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/throttle"
)

// owner is the tenant, plan or other that a class rule belongs to.
type owner struct {
	kind Kind
	name string
}

// classTable holds one owner's class rules, by class.
type classTable struct {
	table
	patterns []pattern // most specific first
}

// classCohort is all that tells apart the policies of classes whose tenants have no rule of their own.
type classCohort struct {
	tenant    *Policy
	paused    bool
	limitFrom Key
	// While covering, temporary rules have a say, and lasting is the limit that will apply after them.
	covering bool
	lasting  *throttle.Limits
	// A default, a plan and a pattern each give a class pattern and a name, lasting and temporary.
	rules [3 * 2 * 2]*Settings
}

func (s *Set) changeClass(r Rule) {
	o := owner{r.Kind, r.Name}
	t := s.classes[o]
	if t == nil {
		t = &classTable{table: newTable()}
		s.classes[o] = t
	}
	s.put(&t.table, r.Class, r)
	if len(t.lasting)+len(t.temporary) == 0 {
		delete(s.classes, o)
	} else if strings.Contains(r.Class, "*") {
		p := compile(r.Class)
		i, listed := slices.BinarySearchFunc(t.patterns, p, mostSpecificFirst)
		if has := t.has(r.Class); has && !listed {
			t.patterns = slices.Insert(t.patterns, i, p)
		} else if listed && !has {
			t.patterns = slices.Delete(t.patterns, i, i+1)
		}
	}
}

// ClassRules returns the class rules of one tenant, plan or other, expired or not, in order of class.
func (s *Set) ClassRules(kind Kind, name string) (rules []Rule) {
	t := s.classes[owner{kind, name}]
	if t == nil {
		return nil
	}
	for _, class := range slices.Sorted(t.names) {
		rules = append(rules, s.rulesOf(t.stack(nil, class, Key{Kind: kind, Name: name, Class: class}, time.Time{}))...)
	}
	return rules
}

// classOwners returns the tenant patterns of that kind that have class rules, most specific first.
func (s *Set) classOwners(kind Kind) (patterns []pattern) {
	for o := range s.classes {
		if o.kind == kind {
			patterns = append(patterns, compile(o.name))
		}
	}
	slices.SortFunc(patterns, mostSpecificFirst)
	return patterns
}

// stackClass appends an owner's rules for the class: the most specific pattern, and then the name.
func (s *Set) stackClass(layers []layer, kind Kind, name, class string, now time.Time) []layer {
	t := s.classes[owner{kind, name}]
	if t == nil {
		return layers
	}
	for i, before := 0, len(layers); i < len(t.patterns) && len(layers) == before; i++ {
		if p := t.patterns[i]; p.matches(class) {
			layers = t.stack(layers, p.name, Key{Kind: kind, Name: name, Class: p.name}, now)
		}
	}
	if strings.Contains(class, "*") {
		return layers // a rule of that name is a pattern
	}
	return t.stack(layers, class, Key{Kind: kind, Name: name, Class: class}, now)
}

// classLayers puts the plan's class rules where the plan lies among the tenant's own.
func (s *Set) classLayers(layers []layer, tenant, class string, of *Policy, now time.Time) []layer {
	plan := func(below Kind) {
		if of.Plan != "" && of.PlanFrom == below {
			layers = s.stackClass(layers, Plan, of.Plan, class, now)
		}
	}
	plan(Environment)
	plan(Default)
	layers = s.stackClass(layers, Default, "", class, now)
	plan(Pattern)
	for i, before := 0, len(layers); i < len(s.classedPatterns) && len(layers) == before; i++ {
		if p := s.classedPatterns[i]; p.matches(tenant) {
			layers = s.stackClass(layers, Pattern, p.name, class, now)
		}
	}
	plan(Tenant)
	return s.stackClass(layers, Tenant, tenant, class, now)
}

// ResolveClass returns the policy of one class of a tenant: the tenant's, under its class rules.
// Limits come from those rules alone, since the tenant's own are charged beside them. Like those of
// Resolve, policies are shared. No class rule matches the class "".
func (s *Set) ResolveClass(tenant, class string, now time.Time) *Policy {
	c := classCohort{tenant: s.Resolve(tenant, now)}
	c.paused = c.tenant.Paused || len(s.classPauses(nil, tenant, class, now)) > 0
	var layers []layer
	if class != "" {
		layers = s.classLayers(make([]layer, 0, 16), tenant, class, c.tenant, now)
		// A tenant's Covered is set while a temporary rule may have changed its plan.
		if c.covering = c.tenant.Covered != nil || slices.ContainsFunc(layers, isTemporary); c.covering {
			c.lasting = s.lastingClassLimit(tenant, class)
		}
	}
	if s.applies(Tenant, tenant, now) || len(layers) > 0 && layers[len(layers)-1].Kind == Tenant {
		return s.buildClass(c, tenant, layers, now)
	}
	for i, l := range layers {
		if c.rules[i] = l.Settings; l.Limit != nil {
			c.limitFrom = l.Key
		}
	}
	p := s.commonClasses[c]
	if p == nil {
		p = s.buildClass(c, tenant, layers, now)
		s.commonClasses[c] = p
	}
	return p
}

func (s *Set) lastingClassLimit(tenant, class string) (limit *throttle.Limits) {
	var of Policy
	s.tenantLayers(&of, s.patternFor(tenant, s.afterAll()), tenant, s.afterAll())
	for _, l := range s.classLayers(nil, tenant, class, &of, s.afterAll()) {
		limit = cmp.Or(l.Limit, limit)
	}
	return limit
}

func (s *Set) buildClass(c classCohort, tenant string, layers []layer, now time.Time) *Policy {
	var merged Settings
	p := &Policy{Paused: c.paused}
	for _, l := range s.tenantLayers(p, s.patternFor(tenant, now), tenant, now) {
		merged = merged.under(*l.Settings)
	}
	merged.Limit = nil
	s.overlay(p, merged, layers)
	if c.covering {
		p.cover(valueOr(c.lasting, nil).In(string(p.Timezone)), layers)
	}
	return p
}

// ClassPauses returns the class rules that hold that class of the tenant. Pauses returns the others.
func (s *Set) ClassPauses(tenant, class string, now time.Time) []Rule {
	return s.rulesOf(s.classPauses(nil, tenant, class, now))
}

func (s *Set) classPauses(layers []layer, tenant, class string, now time.Time) []layer {
	if class == "" {
		return layers
	}
	if layers = s.stackClass(layers, Pause, "", class, now); tenant == "" {
		return layers
	}
	layers = s.stackClass(layers, Pause, tenant, class, now)
	for _, p := range s.classedPauses {
		if p.matches(tenant) {
			layers = s.stackClass(layers, PausePattern, p.name, class, now)
		}
	}
	return layers
}

// SharedCap is one allowance for all tenants together.
type SharedCap struct {
	// Class is a name or a pattern, or empty for the whole pool.
	Class string
	// Covered are the limits that apply once a temporary rule has ended.
	Limits, Covered throttle.Limits
	// Concurrency bounds the requests in flight, unless it is 0.
	Concurrency int
	Adaptive    bool
}

// Covers reports whether messages of the class count against the cap.
func (c SharedCap) Covers(class string) bool {
	return c.Class == "" || class != "" && Matches(c.Class, class)
}

// Compare puts narrower caps first: names, patterns from the most specific, and then the pool's.
func (c SharedCap) Compare(other SharedCap) int {
	width := func(class string) int {
		if class == "" {
			return 2
		}
		return min(strings.Count(class, "*"), 1)
	}
	return cmp.Or(width(c.Class)-width(other.Class), mostSpecificFirst(compile(c.Class), compile(other.Class)))
}

// Caps returns the caps that apply, in order of Class. A message must fit all that cover it.
func (s *Set) Caps(now time.Time) (caps []SharedCap) {
	add := func(layers []layer) {
		if len(layers) == 0 {
			return
		}
		var p Policy
		merged := s.overlay(&p, Settings{}, layers)
		if lasting := layers[0]; len(layers) > 1 && lasting.Limit != nil {
			p.Covered = lasting.Limit.In(string(valueOr(lasting.Timezone, "")))
		}
		caps = append(caps, SharedCap{layers[0].Class, p.Limits, p.Covered, valueOr(merged.Concurrency, 0), p.Adaptive})
	}
	add(s.stack(nil, Cap, "", now))
	if t := s.classes[owner{kind: Cap}]; t != nil {
		for _, class := range slices.Sorted(t.names) {
			add(t.stack(nil, class, Key{Kind: Cap, Class: class}, now))
		}
	}
	return caps
}
