// Package sheet reads text and CSV as people and spreadsheets save them: with a byte-order mark,
// title rows, and any usual separator.
package sheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxTitleLines = 50 // above the header row
	maxLineBytes  = 64 << 10
)

// ErrNoHeader means that no line near the top has a known heading.
var ErrNoHeader = errors.New("the file has no header row")

var sepLine = regexp.MustCompile(`(?i)^"?sep=([^"\r\n])`)

// ReadText returns a file of up to maxBytes, a whole number of MiB, as UTF-8.
func ReadText(r io.Reader, maxBytes int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(maxBytes)+1))
	if err != nil {
		return "", fmt.Errorf("read file: %w", err)
	}
	if len(data) > maxBytes {
		return "", fmt.Errorf("the file is larger than %d MiB: split it", maxBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fmt.Errorf("decode file: %w", err)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return "", errors.New("the file is empty")
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return "", fmt.Errorf(`line %d is not UTF-8 text: save the file as UTF-8 (in a spreadsheet, "CSV UTF-8")`, number)
		}
	}
	return string(data), nil
}

// Table is a header row and the rows below it.
type Table struct {
	Headings []string
	// Line is the header row's, from 1.
	Line      int
	Separator rune
	rows      *csv.Reader
}

// Open finds the header row. known counts a row's cells that are headings, and returns 0 if it
// lacks the one that is required.
func Open(text string, known func(cells []string) int) (*Table, error) {
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n") // as Excel for Mac saves
	}
	for line := range strings.Lines(text) {
		if len(line) > maxLineBytes {
			return nil, fmt.Errorf("a line is longer than %d KiB", maxLineBytes>>10)
		}
	}
	h := findHeader(text, known)
	if h.known == 0 {
		return nil, ErrNoHeader
	}
	rows := newReader(text[h.offset:], h.separator)
	headings, err := rows.Read()
	if err != nil {
		return nil, fmt.Errorf("read header row: %w", err)
	}
	return &Table{Headings: slices.Clone(headings), Line: h.linesAbove + 1, Separator: h.separator, rows: rows}, nil
}

// Next returns the next row, which lasts until the following call, and the line it starts on.
// Any error but io.EOF is that row's alone.
func (t *Table) Next() (cells []string, line int, err error) {
	if cells, err = t.rows.Read(); err == nil {
		line, _ = t.rows.FieldPos(0)
	} else if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
		line, err = syntax.StartLine, syntax.Err
	}
	return cells, t.Line - 1 + line, err
}

// Stray returns the error for a value in cell i, from 0, of a column that has no heading.
func (t *Table) Stray(i int) error {
	return fmt.Errorf("cell %d is under no heading: name its column, or put a value that holds %q in quotes", i+1, t.Separator)
}

func newReader(text string, separator rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = separator, -1, true
	r.TrimLeadingSpace = separator != '\t' && separator != ' ' // it would swallow empty cells
	return r
}

// header is where a file's table starts.
type header struct {
	offset, linesAbove int
	separator          rune
	known              int // how many headings are columns
}

// findHeader takes the first line with two known headings. Failing that, it takes one with the
// required heading alone, so that a misspelt heading is reported as such.
func findHeader(text string, known func([]string) int) header {
	separators := []rune{',', ';', '\t', '|'}
	if stated := sepLine.FindStringSubmatch(text[:min(len(text), 16)]); stated != nil {
		separators = []rune(stated[1])
	}
	var at, best header
	for line := range strings.Lines(text) {
		if at.linesAbove > maxTitleLines || best.known > 1 {
			break
		}
		for _, at.separator = range separators {
			if cells, err := newReader(line, at.separator).Read(); err == nil {
				if at.known = known(cells); at.known > best.known {
					best = at
				}
			}
		}
		at.offset, at.linesAbove = at.offset+len(line), at.linesAbove+1
	}
	return best
}
