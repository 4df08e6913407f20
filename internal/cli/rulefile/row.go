package rulefile

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/policy"
)

type column int

// The columns, in the order of an export, which ends before colSecrets. colNote is ignored.
const (
	colKind column = iota
	colTenant
	colLimit
	colPlan
	colConcurrency
	colWeight
	colMaxBacklog
	colMaxAge
	colOverflow
	colAdaptive
	colShadow
	colURL
	colExpires
	colMaxAttempts
	colMaxBackoff
	colPauseAfter
	colTTL
	colTimezone
	colHours
	colClass
	colPriority
	colSecrets
	colHeaders
	colNote
	columns
)

var columnNames = [columns]string{
	"kind", "tenant", "limit", "plan", "concurrency", "weight", "max_backlog", "max_age",
	"overflow", "adaptive", "shadow", "url", "expires",
	"max_attempts", "max_backoff", "pause_after", "ttl", "timezone", "hours", "class", "priority",
	"secrets", "headers", "note",
}

var aliases = map[string]column{
	"name": colTenant, "tenantid": colTenant, "tenantname": colTenant, "limits": colLimit, "ratelimit": colLimit,
	"maxbacklog": colMaxBacklog, "maxage": colMaxAge, "expiresat": colExpires, "secret": colSecrets, "header": colHeaders,
	"maxattempts": colMaxAttempts, "maxbackoff": colMaxBackoff, "pauseafter": colPauseAfter, "tz": colTimezone,
	"notes": colNote, "comment": colNote, "comments": colNote, "description": colNote, "remarks": colNote,
}

func (c column) String() string { return columnNames[c] }

// quoted reports whether YAML and JSON hold the column as a string.
func (c column) quoted() bool {
	return c != colConcurrency && c != colWeight && c != colPriority && c != colMaxBacklog && c != colAdaptive && c != colShadow
}

// columnOf ignores case, spaces, - and _.
func columnOf(heading string) (column, bool) {
	if len(heading) > 64 {
		return 0, false
	}
	word := strings.Map(func(c rune) rune {
		if c == '_' || c == '-' || unicode.IsSpace(c) {
			return -1
		}
		return unicode.ToLower(c)
	}, heading)
	if i := slices.Index(columnNames[:], word); i >= 0 {
		return column(i), true
	}
	c, ok := aliases[word]
	return c, ok
}

// headings hands out each column once.
type headings [columns]bool

func (h *headings) claim(heading string) (column, error) {
	c, ok := columnOf(heading)
	switch {
	case !ok:
		return 0, fmt.Errorf("%s is not one of the columns %s", show(heading), strings.Join(columnNames[:], ", "))
	case h[c] && c != colNote:
		return 0, fmt.Errorf("%s is given twice", c)
	}
	h[c] = true
	return c, nil
}

// fields names the columns that hold a field of a rule, up to the secret ones.
func (h *headings) fields() (names []string) {
	for col := colLimit; col < colSecrets; col++ {
		if h[col] && col != colExpires && col != colClass {
			names = append(names, strings.ReplaceAll(col.String(), "_", "-"))
		}
	}
	return names
}

// show quotes the start of a value for an error, unless it looks like a misplaced secret.
func show(text string) string {
	if looksSecret(text) {
		return "(a URL or secret)"
	}
	return fmt.Sprintf("%.40q", text)
}

func looksSecret(text string) bool {
	text = text[:min(len(text), maxCellBytes)]
	return strings.Contains(text, "whsec_") || strings.Contains(text, "://")
}

// row is a rule as text. An empty cell sets nothing.
type row [columns]string

// addHeader adds a line to the row's headers.
func (r *row) addHeader(name, value string, isText bool) error {
	if !isText || len(name)+len(value) > maxCellBytes || strings.ContainsAny(name, ":#\n") || strings.Contains(strings.TrimSpace(value), "\n") {
		return fmt.Errorf("%s takes a name and one line of text for each header", colHeaders)
	}
	r[colHeaders] += name + ": " + strings.TrimSpace(value) + "\n"
	return nil
}

func inFiles(k policy.Kind) bool {
	return k == policy.Tenant || k == policy.Pattern || k == policy.Plan || k == policy.Default || k == policy.Cap
}

func rowOf(r policy.Rule) row {
	s := r.Settings.Redacted()
	out := row{
		colKind: string(r.Kind), colTenant: r.Name, colLimit: cell(s.Limit), colPlan: cell(s.Plan),
		colConcurrency: cell(s.Concurrency), colWeight: cell(s.Weight), colMaxBacklog: cell(s.MaxBacklog),
		colOverflow: cell(s.Overflow), colAdaptive: cell(s.Adaptive), colShadow: cell(s.Shadow), colURL: cell(s.URL),
		colMaxAge: secondsCell(s.MaxAgeSeconds), colTTL: secondsCell(s.TTLSeconds), colMaxAttempts: cell(s.MaxAttempts),
		colMaxBackoff: secondsCell(s.MaxBackoffSeconds), colPauseAfter: secondsCell(s.PauseAfterSeconds),
		colTimezone: cell(s.Timezone), colHours: cell(s.Hours), colClass: r.Class, colPriority: cell(s.Priority),
	}
	if r.Temporary {
		out[colExpires] = r.ExpiresAt.UTC().Format(time.RFC3339Nano)
	}
	return out
}

func cell[T any](v *T) string {
	if v == nil {
		return ""
	}
	return fmt.Sprint(*v)
}

func secondsCell(seconds *int64) string {
	if seconds == nil {
		return ""
	}
	return units.FormatDuration(time.Duration(*seconds) * time.Second)
}

// cells yields those that are not empty.
func (r *row) cells(yield func(column, string) bool) {
	for col, text := range r {
		if text != "" && !yield(column(col), text) {
			return
		}
	}
}
