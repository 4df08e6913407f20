// Package rulefile reads and writes a pool's rules as CSV, YAML or JSON, one flat row for each rule.
package rulefile

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/weir/weir/internal/cli/sheet"
	"github.com/weir/weir/internal/policy"
)

// The most that Read takes.
const (
	MaxBytes = 32 << 20
	MaxRows  = 250_000

	maxCellBytes = 8192
	maxShown     = 20
)

// Format is a file's syntax, named by its usual extension.
type Format string

// The formats.
const (
	CSV  Format = "csv"
	YAML Format = "yaml"
	JSON Format = "json"
)

// FormatOf finds the format from a file's name, an extension, or the format's own name.
func FormatOf(nameOrExtension string) (Format, error) {
	name := strings.ToLower(strings.TrimSpace(nameOrExtension))
	switch name[strings.LastIndex(name, ".")+1:] {
	case "csv", "tsv":
		return CSV, nil
	case "yaml", "yml":
		return YAML, nil
	case "json":
		return JSON, nil
	}
	return "", fmt.Errorf("%.80q is not csv, yaml or json; save a spreadsheet as CSV", nameOrExtension)
}

// RowError is what is wrong with one row. It never holds a secret.
type RowError struct {
	// Line is where the row starts in the file, from 1.
	Line  int
	Cause string
}

// RowErrors holds the first 20 wrong rows, and counts them all.
type RowErrors struct {
	Rows  []RowError
	Count int
}

func (e *RowErrors) Error() string {
	var b strings.Builder
	if e.Count == 1 {
		b.WriteString("1 row is wrong:")
	} else {
		fmt.Fprintf(&b, "%d rows are wrong:", e.Count)
	}
	for _, row := range e.Rows {
		fmt.Fprintf(&b, "\n  line %d: %s", row.Line, row.Cause)
	}
	if more := e.Count - len(e.Rows); more > 0 {
		fmt.Fprintf(&b, "\n  and %d more", more)
	}
	return b.String()
}

// File is what was read.
type File struct {
	// Rules are in the file's order, and Lines says where each starts.
	Rules []policy.Rule
	Lines []int
	// Fields names those that the file has a column for, as flags do. Secrets are not among them.
	Fields []string
	// Table says that every row has a cell in each column, so that an empty one is meant.
	Table bool
}

// Read returns all of a file's rules, or none; wrong rows give a *RowErrors. An expiry such as 2h
// counts from now, and one in the past is kept as it is.
//
// An exported file lacks secrets. So before a rule replaces a stored one, pass its settings
// through policy.Settings.WithSecretsOf and check it again: only that refuses a redacted URL.
func Read(r io.Reader, f Format, now time.Time) (File, error) {
	read, ok := map[Format]func(string, *collector) error{CSV: readCSV, YAML: readYAML, JSON: readJSON}[f]
	if !ok {
		return File{}, fmt.Errorf("unknown format %.40q", f)
	}
	text, err := sheet.ReadText(r, MaxBytes)
	if err != nil {
		return File{}, err
	}
	c := newCollector(now)
	if err := cmp.Or(read(text, c), c.err()); err != nil {
		return File{}, err
	}
	return File{Rules: c.rules, Lines: c.lines, Fields: c.columns.fields(), Table: f == CSV}, nil
}

// Write writes the rules in their order, without signing secrets and with URLs redacted. It leaves
// out pauses, the environment's default and deletions, which a file cannot set.
func Write(w io.Writer, f Format, rules []policy.Rule) error {
	write, ok := map[Format]func(*bytes.Buffer, []row) error{CSV: writeCSV, YAML: writeYAML, JSON: writeJSON}[f]
	if !ok {
		return fmt.Errorf("unknown format %.40q", f)
	}
	rows := make([]row, 0, len(rules))
	for _, r := range rules {
		if !r.Deleted && inFiles(r.Kind) {
			rows = append(rows, rowOf(r))
		}
	}
	var b bytes.Buffer
	if err := write(&b, rows); err != nil {
		return fmt.Errorf("encode rules: %w", err)
	}
	if _, err := b.WriteTo(w); err != nil {
		return fmt.Errorf("write rules: %w", err)
	}
	return nil
}
