package rulefile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

var totalRow = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum):?$`)

// collector turns the rows of any format into rules and errors.
type collector struct {
	now     time.Time
	rules   []policy.Rule
	lines   []int // of the rules
	columns headings
	wrong   RowErrors
	lineOf  map[policy.Key]int
	limits  map[string]*throttle.Limits // by their text, which most rows repeat
}

func newCollector(now time.Time) *collector {
	return &collector{now: now, lineOf: map[policy.Key]int{}, limits: map[string]*throttle.Limits{}}
}

// add takes a row, or the reason why it could not be read. It fails only if reading must stop.
func (c *collector) add(line int, r *row, unreadable error) error {
	if unreadable == nil && *r == (row{colNote: r[colNote]}) {
		return nil
	}
	if len(c.rules)+c.wrong.Count == MaxRows {
		return errors.Join(fmt.Errorf("the file has more than %d rows: split it", MaxRows), c.err())
	}
	err := unreadable
	if err == nil {
		err = c.keep(line, r)
	}
	if err != nil {
		if c.wrong.Count++; c.wrong.Count <= maxShown {
			c.wrong.Rows = append(c.wrong.Rows, RowError{line, err.Error()})
		}
	}
	return nil
}

// err returns the wrong rows so far, or nil.
func (c *collector) err() error {
	if c.wrong.Count == 0 {
		return nil
	}
	return &c.wrong
}

func (c *collector) keep(line int, r *row) error {
	for col, text := range r[:colNote] {
		if c.columns[col] = c.columns[col] || text != ""; len(text) > maxCellBytes {
			return fmt.Errorf("%s is longer than %d bytes", column(col), maxCellBytes)
		}
	}
	key, err := keyOf(r)
	if err != nil {
		return err
	}
	f := fields{row: r}
	rule := policy.Rule{Key: key, Settings: c.settings(&f)}
	if at := optional(&f, colExpires, c.expiry); at != nil {
		rule.ExpiresAt = *at
	} else {
		rule.Temporary = false // so that Check does not report a wrong expiry again
	}
	if err := check(rule); err != nil {
		f.causes = append(f.causes, err.Error())
	}
	if len(f.causes) == 0 && r[colKind] == "" && rule.Settings.Equal(policy.Settings{}) {
		f.causes = append(f.causes, show(key.Name)+" sets nothing: give it a limit or a plan, or remove the row")
	}
	if r[colKind] == "" && r[colLimit] == "" && r[colPlan] == "" && totalRow.MatchString(key.Name) {
		f.causes = append(f.causes, show(key.Name)+" looks like a row of totals: remove it, or give it the kind tenant")
	}
	if first, ok := c.lineOf[key]; ok {
		f.causes = append(f.causes, fmt.Sprintf("repeats the %s of line %d", key.Kind, first))
	} else {
		c.lineOf[key] = line
	}
	if len(f.causes) > 0 {
		return errors.New(strings.Join(f.causes, "; "))
	}
	c.rules, c.lines = append(c.rules, rule), append(c.lines, line)
	return nil
}

// check lets a redacted URL pass, for the caller to restore.
func check(rule policy.Rule) error {
	if url := rule.Settings.URL; url != nil && errors.Is(policy.CheckURL(*url), policy.ErrRedacted) {
		rule.Settings.URL = new(strings.ReplaceAll(*url, policy.Placeholder, "x"))
	}
	return rule.Check()
}

func keyOf(r *row) (policy.Key, error) {
	kind := policy.Kind(strings.ToLower(strings.TrimSpace(r[colKind])))
	name := r[colTenant]
	switch {
	case kind == "" && name != "*" && strings.Contains(name, "*"):
		kind = policy.Pattern
	case kind == "":
		kind = policy.Tenant
	case kind == policy.Plan && (name == "" || name == r[colPlan]):
		name, r[colPlan] = r[colPlan], ""
	case !inFiles(kind):
		return policy.Key{}, fmt.Errorf("kind %s is not tenant, pattern, plan, default or cap", show(r[colKind]))
	}
	// The clone lets go of the file's text.
	return policy.Key{Kind: kind, Name: strings.Clone(name), Class: strings.Clone(r[colClass]), Temporary: strings.TrimSpace(r[colExpires]) != ""}, nil
}

// fields converts a row's cells, and collects what is wrong with them.
type fields struct {
	*row
	causes []string
}

func optional[T any](f *fields, col column, parse func(string) (T, error)) *T {
	text := strings.TrimSpace(f.row[col])
	if text == "" {
		return nil
	}
	v, err := parse(text)
	switch {
	case err == nil:
		return &v
	case looksSecret(text):
		f.causes = append(f.causes, fmt.Sprintf("%s holds a URL or secret: check the order of the columns", col))
	default:
		f.causes = append(f.causes, fmt.Sprintf("%s %s %v", col, show(text), err))
	}
	return nil
}

func (c *collector) settings(f *fields) policy.Settings {
	s := policy.Settings{
		Limit:         c.limit(f),
		Concurrency:   optional(f, colConcurrency, ParseInt),
		Weight:        optional(f, colWeight, ParseInt),
		Priority:      optional(f, colPriority, ParseInt),
		MaxBacklog:    optional(f, colMaxBacklog, units.Int),
		MaxAgeSeconds: optional(f, colMaxAge, ParseSeconds),
		Overflow:      optional(f, colOverflow, ParseOverflow),
		Adaptive:      optional(f, colAdaptive, units.Bool),
		Shadow:        optional(f, colShadow, units.Bool),

		MaxAttempts:       optional(f, colMaxAttempts, ParseAttempts),
		MaxBackoffSeconds: optional(f, colMaxBackoff, ParseSeconds),
		PauseAfterSeconds: optional(f, colPauseAfter, ParseSeconds),
		TTLSeconds:        optional(f, colTTL, ParseSeconds),
		Timezone:          optional(f, colTimezone, calendar.ParseZone),
		Hours:             optional(f, colHours, calendar.ParseHours),
	}
	if plan := f.row[colPlan]; plan != "" {
		s.Plan = new(strings.Clone(plan))
	}
	if url := strings.TrimSpace(f.row[colURL]); url != "" {
		s.URL = new(strings.Clone(url))
	}
	for secret := range strings.FieldsFuncSeq(f.row[colSecrets], func(c rune) bool { return c == ',' || c == ';' || unicode.IsSpace(c) }) {
		s.Secrets = append(s.Secrets, strings.Clone(secret))
	}
	var err error
	if s.Headers, err = policy.ParseHeaders(strings.Clone(f.row[colHeaders])); err != nil {
		f.causes = append(f.causes, err.Error())
	}
	return s
}

func (c *collector) limit(f *fields) *throttle.Limits {
	text := f.row[colLimit]
	if c.limits[text] == nil {
		c.limits[text] = optional(f, colLimit, func(text string) (throttle.Limits, error) {
			limits, err := throttle.Parse(text)
			if err != nil {
				return nil, errors.New("is wrong: " + strings.TrimPrefix(err.Error(), fmt.Sprintf("limit %q: ", text)))
			}
			return limits, nil
		})
	}
	return c.limits[text]
}

// expiry takes only dates that start with the year or name the month, since 01/02/2030 has
// two meanings. A time without a zone is UTC.
func (c *collector) expiry(text string) (time.Time, error) {
	if d, err := units.Duration(text); err == nil && d > 0 {
		return c.now.Add(d), nil
	}
	for _, layout := range []string{"2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2, 2006", "January 2, 2006"} {
		if at, err := time.Parse(layout, text); err == nil && plausible(at) {
			return at, nil
		}
	}
	stamp := strings.Replace(strings.ReplaceAll(strings.ToUpper(text), "/", "-"), " ", "T", 1)
	stamp = strings.TrimSuffix(strings.ReplaceAll(stamp, " ", ""), "UTC")
	for _, clock := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"Z07:00", "", "Z0700", "Z07"} {
			if clock == "" && zone != "" {
				continue // or else 2030-01-02-03 would be a date with a zone
			}
			if at, err := time.Parse("2006-1-2"+clock+zone, stamp); err == nil && plausible(at) {
				return at.UTC(), nil
			}
		}
	}
	return time.Time{}, errors.New("is not a duration such as 2h, or a time with the year first, such as 2030-01-31 or 2030-01-31T18:00:00Z")
}

func plausible(at time.Time) bool { return at.Year() >= 2000 && at.Year() < 2200 }
