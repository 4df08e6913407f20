// Package extract reads messages and answers by the rules of the settings: a tenant, a cost, an id and the like.
package extract

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/internal/message"
)

// What applies where no tenant rule or fallback is given.
const (
	DefaultTenantFrom = "header:Tenant"
	DefaultFallback   = "_unknown"
)

// MaxCost is the highest cost that a message may state.
const MaxCost = 1_000_000_000_000

var defaultTenant = []place{{kind: inHeader, name: "Tenant", spelling: DefaultTenantFrom}}

// Rules say where to look. They are safe for concurrent use, and the zero value has the defaults.
type Rules struct {
	tenant, class, order, id []place
	fallback                 string
	cost                     place
	// keepIDs lets a replay keep the idempotency key that Weir gave the message.
	keepIDs bool
}

// Parse reads the four rules. An empty one takes its default, so each can be checked alone.
func Parse(tenantFrom, fallback, costFrom, orderBy string) (Rules, error) {
	r := Rules{fallback: strings.TrimSpace(fallback)}
	var errs [4]error
	r.tenant, errs[0] = parsePlaces(tenantFrom)
	if r.fallback != "" {
		errs[1] = message.CheckTenant(r.fallback)
	}
	r.cost, errs[2] = parseCost(costFrom)
	r.order, errs[3] = parsePlaces(orderBy)
	if err := errors.Join(errs[:]...); err != nil {
		return Rules{}, err
	}
	return r, nil
}

// TenantFrom spells the tenant rule the same way however it was typed, but for an expression.
func (r Rules) TenantFrom() string {
	var parts []string
	for _, p := range r.tenantPlaces() {
		parts = append(parts, p.spelling)
	}
	return strings.Join(parts, "+")
}

// HasTenantRule reports whether text, as TenantFrom gave it, is r's tenant rule. An expression is
// stored as it was typed, since another version of CEL might spell it differently.
func (r Rules) HasTenantRule(text string) bool {
	if text == r.TenantFrom() {
		return true
	}
	places, _ := parsePlaces(text)
	return slices.EqualFunc(places, r.tenantPlaces(), func(a, b place) bool {
		return a.spelling == b.spelling || a.program != nil && b.program != nil && a.program.Same(b.program)
	})
}

// ReadsSubject reports whether a rule needs a subject, which only NATS has.
func (r Rules) ReadsSubject() bool { return r.reads(inSubject, "subject") }

// ReadsKey reports whether a rule needs a key, which only Kafka has.
func (r Rules) ReadsKey() bool { return r.reads(inKey, "key") }

func (r Rules) reads(k kind, variable string) bool {
	return slices.ContainsFunc(slices.Concat(r.tenant, r.class, r.order, r.id, []place{r.cost}), func(p place) bool { return p.reads(k, variable) })
}

func (r *Rules) tenantPlaces() []place {
	if r.tenant == nil {
		return defaultTenant
	}
	return r.tenant
}

// Apply sets the message's Tenant, Class, Cost, OrderKey and Problem. Whatever the message holds, the
// names are valid, the cost is at least 1, and the problem is short, valid text.
// It reports whether the fallback stands in for a tenant, or a part of one, that is missing.
func (r Rules) Apply(m *message.Message) (fellBack bool) {
	var tenantErr, classErr, costErr error
	var v View
	v.fill(m)
	m.Tenant, fellBack, tenantErr = r.tenantOf(&v)
	m.Class, classErr = r.classOf(&v)
	m.Cost, costErr = r.costOf(&v)
	m.OrderKey = r.orderKeyOf(&v)
	m.Problem = ""
	if err := cmp.Or(tenantErr, classErr, costErr); err != nil {
		m.Problem = err.Error()
	}
	return fellBack
}

func (r *Rules) tenantOf(v *View) (name string, fellBack bool, err error) {
	fallback := cmp.Or(r.fallback, DefaultFallback)
	joined, found := make([]byte, 0, message.MaxTenantBytes), false
	places := r.tenantPlaces()
	for i := range places {
		if i > 0 {
			joined = append(joined, ':')
		}
		value, _ := places[i].find(v)
		found = found || value != ""
		fellBack = fellBack || value == ""
		joined = append(joined, cmp.Or(value, fallback)...)
	}
	if !found {
		return fallback, true, nil
	}
	name = string(joined)
	if err := message.CheckTenant(name); err != nil {
		return fallback, false, err
	}
	return name, fellBack, nil
}

func (r *Rules) costOf(v *View) (int64, error) {
	switch r.cost.kind {
	case nowhere:
		return 1, nil
	case inSize:
		return int64(max(len(v.plain.Body), 1)), nil
	}
	text, why := r.cost.find(v)
	if text == "" {
		return 1, fmt.Errorf("cost is missing: %w", r.cost.missing("no number", why))
	}
	cost, ok := parseNumber(text)
	var cause string
	switch {
	case !ok:
		cause = "not a number"
	case cost <= 0:
		cause = "not positive"
	case cost > MaxCost:
		cause = "more than 10^12"
	default:
		return int64(math.Ceil(cost)), nil
	}
	return 1, fmt.Errorf("cost %.40q at %.100s is %s", text, r.cost.spelling, cause)
}

func parseNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(text, 64)
	return n, !errors.Is(err, strconv.ErrSyntax) && !strings.ContainsAny(text, "xXnN_") // hexadecimal, NaN, Inf
}

// orderKeyOf must give the same hash in every version, because waiting messages carry it.
func (r *Rules) orderKeyOf(v *View) uint64 {
	var hash uint64
	found := false
	for i := range r.order {
		value, _ := r.order[i].find(v)
		found = found || value != ""
		hash = hash*0x9e3779b97f4a7c15 + xxhash.Sum64String(value)
	}
	if !found {
		return 0
	}
	return max(hash, 1)
}
