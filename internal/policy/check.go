package policy

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// The defaults and bounds of a policy's fields.
const (
	DefaultConcurrency = 16
	MaxConcurrency     = 10_000
	MaxWeight          = 1_000
	MaxPriority        = 9
	MaxSecrets         = 8

	maxBacklog    = 1_000_000_000_000
	maxAgeSeconds = 10 * 365 * 24 * 60 * 60
	maxTextBytes  = 2048
	maxAttempts   = 10_000

	// capReserve is how much of its rate a cap must be able to give at once. Workers hold what they
	// were dealt for a few exchanges, and all that they hold must fit the cap at one instant.
	capReserve = 500 * time.Millisecond
)

// Check says why the rule cannot be stored, with all causes on one line and no secret among them.
// Of a deletion it checks only the key.
func (r Rule) Check() error {
	problems := []error{r.checkName(), r.checkClass()}
	if !r.Deleted {
		problems = append(problems, r.checkExpiry(), r.checkFields())
		problems = append(problems, r.Settings.check()...)
	}
	var causes []string
	for _, err := range problems {
		if err != nil {
			causes = append(causes, err.Error())
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return errors.New(strings.Join(causes, "; "))
}

func (r Rule) checkName() error {
	switch r.Kind {
	case Environment, Default, Cap:
		if r.Name != "" {
			return fmt.Errorf("the %s has no name", r.Kind)
		}
		return nil
	case Pause:
		if r.Name == "" {
			return nil
		}
		return message.CheckTenant(r.Name)
	case Tenant:
		return message.CheckTenant(r.Name)
	case Plan:
		return checkNameOf(Plan, r.Name)
	case Pattern, PausePattern:
		if !strings.Contains(r.Name, "*") {
			return errors.New("a pattern needs a *")
		}
		return checkNameOf(Pattern, r.Name)
	}
	return fmt.Errorf("unknown kind %.40q", r.Kind)
}

func (r Rule) checkClass() error {
	switch {
	case r.Class == "":
		return nil
	case r.Kind == Environment:
		return errors.New("the environment's default has no class")
	}
	return message.CheckClass(r.Class)
}

func checkNameOf(kind Kind, name string) error {
	if err := message.CheckTenant(name); err != nil {
		return fmt.Errorf("a %s is named like a tenant: %w", kind, err)
	}
	return nil
}

func (r Rule) checkExpiry() error {
	switch {
	case r.Temporary && r.ExpiresAt.IsZero():
		return errors.New("a temporary rule needs a time to expire")
	case !r.Temporary && !r.ExpiresAt.IsZero():
		return errors.New("only a temporary rule expires")
	}
	return nil
}

func (r Rule) checkFields() error {
	s := r.Settings
	switch {
	case r.Kind == Plan && s.Plan != nil:
		return errors.New("a plan cannot name a plan")
	case r.Kind == Cap && (s.Limit == nil && s.Concurrency == nil ||
		!s.Equal(Settings{Limit: s.Limit, Concurrency: s.Concurrency, Adaptive: s.Adaptive, Timezone: s.Timezone})):
		return errors.New("the cap takes a limit or a concurrency, may be adaptive or have a time zone, and takes nothing else")
	case r.Kind == Cap && s.Limit != nil:
		return checkCap(*s.Limit)
	case r.Class == "" && s.Priority != nil:
		return errors.New("only a class has a priority: name the class, or give the tenant a weight")
	case r.Class != "" && (s.Plan != nil || s.Weight != nil || s.Shadow != nil):
		return errors.New("a plan, a weight and shadow mode are the whole tenant's, and cannot be set for a class")
	case r.Kind.IsPause() && !s.Equal(Settings{}):
		return errors.New("a pause takes no settings")
	}
	return nil
}

// checkCap refuses a cap that the pool could not use in full.
func checkCap(limits throttle.Limits) error {
	if _, err := limits.MarshalText(); err != nil {
		return nil // Settings.check reports it
	}
	for _, l := range limits {
		least := math.Ceil(float64(l.Count) * float64(capReserve) / float64(l.Period))
		var fix string
		switch {
		case l.Algorithm == throttle.LeakyBucket:
			fix = "leave out leaky, to make it a token bucket"
		case float64(l.Capacity()) >= least:
			continue
		case l.Algorithm == throttle.TokenBucket:
			fix = fmt.Sprintf("give it burst=%.0f or more", least)
		default:
			fix = fmt.Sprintf("write the same rate over a period of %v or more", capReserve)
		}
		return fmt.Errorf("the cap %s could not be used in full, since it lets too little go at once "+
			"for workers that draw on it ten times a second: %s", throttle.Limits{l}, fix)
	}
	return nil
}

func (s Settings) check() []error {
	problems := []error{
		within("concurrency", s.Concurrency, 1, MaxConcurrency),
		within("priority", s.Priority, 0, MaxPriority),
		within("weight", s.Weight, 1, MaxWeight),
		within("maximum backlog", s.MaxBacklog, 0, maxBacklog),
		within("maximum age in seconds", s.MaxAgeSeconds, 0, maxAgeSeconds),
		within("maximum backoff in seconds", s.MaxBackoffSeconds, 1, maxAgeSeconds),
		within("time to pause after in seconds", s.PauseAfterSeconds, 0, maxAgeSeconds),
		within("time to live in seconds", s.TTLSeconds, 0, maxAgeSeconds),
		spelled("time zone", s.Timezone, calendar.ParseZone),
		spelled("hours", s.Hours, calendar.ParseHours),
		checkSecrets(s.Secrets, IsSealed),
		checkHeaders(s.Headers),
	}
	if s.Limit != nil {
		if _, err := s.Limit.MarshalText(); err != nil {
			problems = append(problems, fmt.Errorf("limit: %w", err))
		}
	}
	if s.Plan != nil {
		problems = append(problems, checkNameOf(Plan, *s.Plan))
	}
	if o := s.Overflow; o != nil && *o != OverflowDead && *o != OverflowDrop {
		problems = append(problems, fmt.Errorf("overflow is %.40q, not %s or %s", *o, OverflowDead, OverflowDrop))
	}
	if n := s.MaxAttempts; n != nil && *n != UnlimitedAttempts && (*n < 1 || *n > maxAttempts) {
		problems = append(problems, fmt.Errorf("maximum attempts is %d, not from 1 to %d or unlimited (-1)", *n, maxAttempts))
	}
	if s.URL != nil && !IsSealed(*s.URL) {
		problems = append(problems, CheckURL(*s.URL))
	}
	return problems
}

func within[T int | int64](field string, v *T, low, high T) error {
	if v != nil && (*v < low || *v > high) {
		return fmt.Errorf("%s is %d, not from %d to %d", field, *v, low, high)
	}
	return nil
}

func spelled[T ~string](field string, v *T, parse func(string) (T, error)) error {
	if v == nil {
		return nil
	}
	parsed, err := parse(string(*v))
	if err == nil && parsed != *v {
		err = fmt.Errorf("is written %q", parsed)
	}
	if err != nil {
		return fmt.Errorf("%s %.60q %w", field, *v, err)
	}
	return nil
}

// ErrRedacted means that a URL is one that was shown, with Placeholder for its secret parts.
var ErrRedacted = errors.New("the URL holds the placeholder " + Placeholder + ": give the whole URL")

// CheckURL says why text is not an http or https URL, without repeating it.
func CheckURL(text string) error {
	if len(text) > maxTextBytes {
		return fmt.Errorf("the URL is longer than %d bytes", maxTextBytes)
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || !utf8.ValidString(text) || strings.Contains(text, " "):
		return errors.New("the URL is malformed: percent-encode spaces and special characters")
	case u.Scheme != "http" && u.Scheme != "https":
		return errors.New("the URL must start with http:// or https://")
	case u.Hostname() == "":
		return errors.New("the URL has no host")
	case u.RawQuery == Placeholder || u.User.String() == Placeholder:
		return ErrRedacted
	}
	return nil
}

// CheckSecrets says why these are not Standard Webhooks signing secrets, without repeating them.
func CheckSecrets(secrets []string) error {
	return checkSecrets(secrets, func(string) bool { return false })
}

func checkSecrets(secrets []string, exempt func(string) bool) error {
	if len(secrets) > MaxSecrets {
		return fmt.Errorf("%d signing secrets, more than %d", len(secrets), MaxSecrets)
	}
	for i, secret := range secrets {
		if secret == Placeholder {
			return fmt.Errorf("signing secret %d is the placeholder %s", i+1, Placeholder)
		}
		if _, err := standardwebhooks.NewWebhook(secret); !exempt(secret) && (err != nil || len(secret) > maxTextBytes) {
			return fmt.Errorf("signing secret %d is not whsec_ followed by a key in base64", i+1)
		}
	}
	return nil
}
