// Package policy works out what applies to a tenant from the rules stored for its pool.
package policy

import (
	"math"
	"strconv"
	"time"

	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// Kind says what a rule is about.
type Kind string

// A tenant's policy is built field by field from these, each later one winning: Environment,
// Default, the most specific matching Pattern, and Tenant. A temporary rule lies just above the
// lasting one of its kind and name, and a Plan just below the last rule that names one.
const (
	Environment Kind = "environment" // the default from the environment of the worker that joined last
	Default     Kind = "default"
	Plan        Kind = "plan"
	Pattern     Kind = "pattern" // the name is matched against tenants, with * for any text
	Tenant      Kind = "tenant"
	Cap         Kind = "cap"   // Limit is shared by all tenants
	Pause       Kind = "pause" // holds the named tenant or, with no name, the pool

	PausePattern Kind = "pause-pattern" // holds every tenant that the name matches, as a Pattern's does

	// Everything is only ever deleted. That empties a Set, for a reader that has to start again.
	Everything Kind = "everything"
)

// IsPause reports whether rules of the kind hold tenants, and set no field.
func (k Kind) IsPause() bool { return k == Pause || k == PausePattern }

// Overflow says what becomes of a message past a tenant's maximum backlog or age.
type Overflow string

// The ways to overflow.
const (
	OverflowDead Overflow = "dead-letter"
	OverflowDrop Overflow = "drop"
)

// Attempts is how often a message may be refused before it is a dead letter.
type Attempts int

// UnlimitedAttempts is how a rule says Unlimited.
const UnlimitedAttempts Attempts = -1

func (a Attempts) String() string {
	if a == UnlimitedAttempts {
		return "unlimited"
	}
	return strconv.Itoa(int(a))
}

// Settings are the fields a rule sets. Nil leaves a field to the rule below. Stored as JSON.
type Settings struct {
	Limit         *throttle.Limits  `json:"limit,omitempty"`
	Plan          *string           `json:"plan,omitempty"`
	Concurrency   *int              `json:"concurrency,omitempty"`
	Weight        *int              `json:"weight,omitempty"`
	MaxBacklog    *int64            `json:"max_backlog,omitempty"`
	MaxAgeSeconds *int64            `json:"max_age_seconds,omitempty"`
	Overflow      *Overflow         `json:"overflow,omitempty"`
	Adaptive      *bool             `json:"adaptive,omitempty"`
	Shadow        *bool             `json:"shadow,omitempty"`
	URL           *string           `json:"url,omitempty"`
	Secrets       []string          `json:"secrets,omitempty"`
	Headers       map[string]string `json:"headers,omitempty" doc:"Request headers by name, kept like secrets."`

	MaxAttempts       *Attempts `json:"max_attempts,omitempty" doc:"-1 is unlimited."`
	MaxBackoffSeconds *int64    `json:"max_backoff_seconds,omitempty"`
	PauseAfterSeconds *int64    `json:"pause_after_seconds,omitempty"`
	TTLSeconds        *int64    `json:"ttl_seconds,omitempty"`

	Timezone *calendar.Zone  `json:"timezone,omitempty" doc:"Such as America/New_York: for fixed windows of a day or more, and for the hours."`
	Hours    *calendar.Hours `json:"hours,omitempty" doc:"When sends may start, such as Mon-Fri 09:00-20:00, or always."`

	Priority *int `json:"priority,omitempty" doc:"Of a class, from 0 to 9. The highest goes first."`
}

// Key identifies a rule within a pool. Environment, Default and Cap have no Name.
type Key struct {
	Kind Kind
	Name string
	// Temporary rules end at ExpiresAt, and uncover the lasting rule.
	Temporary bool
	// Class, a name or a pattern, makes it a rule for those classes alone.
	Class string
}

// IsOf reports whether the rule is the tenant's own. A pattern that matches it is not.
func (k Key) IsOf(tenant string) bool {
	return k.Name == tenant && (k.Kind == Tenant || k.Kind == Pause)
}

// Rule is one stored piece of policy.
type Rule struct {
	Key
	Settings  Settings
	ExpiresAt time.Time
	// Deleted marks a removal in a list of changes.
	Deleted bool
	// ReadAt, if set in an edit, is the version of the pool's rules that the edit was made from.
	// The store refuses it if this rule has changed since.
	ReadAt *int64
	// LosesSecrets, in an edit, has the store keep the rule's former secrets for an undo.
	LosesSecrets bool
}

// Unlimited is a MaxAttempts that is never reached.
const Unlimited = math.MaxInt32

// Policy is what applies to one tenant at one time. Its slices and maps are shared: do not change them.
type Policy struct {
	Limits      throttle.Limits
	Concurrency int // at least 1
	Weight      int // at least 1
	Paused      bool
	MaxBacklog  int64         // 0 keeps everything
	MaxAge      time.Duration // 0 keeps everything
	Overflow    Overflow
	Adaptive    bool
	Shadow      bool
	URL         string
	Secrets     []string
	Headers     map[string]string
	// MaxAttempts is 0 for the worker's own setting, or Unlimited.
	MaxAttempts int
	// MaxBackoff is the longest wait between attempts or probes; 0 leaves it to Weir.
	MaxBackoff time.Duration
	// PauseAfter is how long an endpoint may fail before its lane is paused; 0 is for ever.
	PauseAfter time.Duration
	// TTL is how long after it was published a message overflows; 0 is never.
	TTL time.Duration
	// Covered are the limits that temporary rules hide, and that will apply again.
	Covered throttle.Limits
	// Timezone is that of Limits and Hours; empty is UTC.
	Timezone calendar.Zone
	// Hours says when sends may start. Nil is always.
	Hours *calendar.Schedule
	// Priority orders a tenant's classes, highest first.
	Priority int
	// Plan is the tenant's plan, if any.
	Plan string
	// PlanFrom is the kind of rule that names the plan.
	PlanFrom Kind
	// LimitFrom is the rule that Limits came from.
	LimitFrom Key
}
