package rulefile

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
)

const (
	maxTitleLines = 50 // above the header row
	maxLineBytes  = 64 << 10
)

// unnamed is a column whose heading is empty.
const unnamed column = -1

var sepLine = regexp.MustCompile(`(?i)^"?sep=([^"\r\n])`)

// header is where a file's table starts.
type header struct {
	offset, linesAbove int
	separator          rune
	known              int // how many headings are columns
}

func readCSV(text string, c *collector) error {
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n") // as Excel for Mac saves
	}
	for line := range strings.Lines(text) {
		if len(line) > maxLineBytes {
			return fmt.Errorf("a line is longer than %d KiB", maxLineBytes>>10)
		}
	}
	h := findHeader(text)
	if h.known == 0 {
		return errors.New("the file has no header row: put one such as tenant,limit above the rows")
	}
	records := newReader(text[h.offset:], h.separator)
	record, err := records.Read()
	if err != nil {
		return fmt.Errorf("read header row: %w", err)
	}
	layout, err := layoutOf(record)
	if err != nil {
		return fmt.Errorf("line %d: %w", h.linesAbove+1, err)
	}
	return readRecords(records, h, layout, c)
}

func readRecords(records *csv.Reader, h header, layout []column, c *collector) error {
	for {
		var r row
		var line int
		record, err := records.Read()
		switch syntax, isSyntax := errors.AsType[*csv.ParseError](err); {
		case isSyntax:
			line, err = syntax.StartLine, syntax.Err
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read CSV: %w", err)
		default:
			line, _ = records.FieldPos(0)
			err = r.fill(layout, record, h.separator)
		}
		if err := c.add(h.linesAbove+line, &r, err); err != nil {
			return err
		}
	}
}

func newReader(text string, separator rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = separator, -1, true
	r.TrimLeadingSpace = separator != '\t' && separator != ' ' // it would swallow empty cells
	return r
}

// findHeader takes the first line that names a rule's tenant or kind and another column. Failing
// that, it takes one with the first alone, so that a misspelt heading is reported as such.
func findHeader(text string) header {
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
			if at.known = knownHeadings(line, at.separator); at.known > best.known {
				best = at
			}
		}
		at.offset, at.linesAbove = at.offset+len(line), at.linesAbove+1
	}
	return best
}

func knownHeadings(line string, separator rune) int {
	record, err := newReader(line, separator).Read()
	var found []column
	for _, heading := range record {
		if c, ok := columnOf(heading); ok {
			found = append(found, c)
		}
	}
	if err != nil || !slices.Contains(found, colTenant) && !slices.Contains(found, colKind) {
		return 0
	}
	return len(found)
}

func layoutOf(record []string) ([]column, error) {
	var seen headings
	layout := slices.Repeat([]column{unnamed}, len(record))
	for i, heading := range record {
		if strings.TrimSpace(heading) == "" {
			continue
		}
		var err error
		if layout[i], err = seen.claim(heading); err != nil {
			return nil, err
		}
	}
	return layout, nil
}

func (r *row) fill(layout []column, record []string, separator rune) error {
	for i, text := range record {
		switch text = strings.TrimSpace(text); {
		case text == "":
		case i >= len(layout) || layout[i] == unnamed:
			return fmt.Errorf("cell %d is under no heading: name its column, or put a value that holds %q in quotes", i+1, separator)
		case layout[i] == colTenant && rounded(text):
			return fmt.Errorf("tenant %s looks like an ID that a spreadsheet rounded: format the column as text, or put ' before the name", show(text))
		default:
			r[layout[i]] = fromSheet(text)
		}
	}
	return nil
}

func writeCSV(b *bytes.Buffer, rows []row) error {
	// Excel reads UTF-8 only after a byte-order mark, which scripts are spared while they can be.
	if slices.ContainsFunc(rows, func(r row) bool { return !isASCII(r[colTenant] + r[colPlan] + r[colURL]) }) {
		b.WriteString("\ufeff")
	}
	records := [][]string{columnNames[:colSecrets]}
	for i := range rows {
		r := &rows[i]
		r[colTenant], r[colPlan], r[colURL] = toSheet(r[colTenant]), toSheet(r[colPlan]), toSheet(r[colURL])
		records = append(records, r[:colSecrets])
	}
	return csv.NewWriter(b).WriteAll(records)
}

func isASCII(text string) bool { return utf8.RuneCountInString(text) == len(text) }
