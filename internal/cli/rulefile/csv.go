package rulefile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/internal/cli/sheet"
)

// unnamed is a column whose heading is empty.
const unnamed column = -1

func readCSV(text string, c *collector) error {
	table, err := sheet.Open(text, knownHeadings)
	if errors.Is(err, sheet.ErrNoHeader) {
		return fmt.Errorf("%w: put one such as tenant,limit above the rows", err)
	}
	if err != nil {
		return err
	}
	layout, err := layoutOf(table.Headings, &c.columns)
	if err != nil {
		return fmt.Errorf("line %d: %w", table.Line, err)
	}
	for {
		var r row
		record, line, err := table.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = r.fill(layout, record, table)
		}
		if err := c.add(line, &r, err); err != nil {
			return err
		}
	}
}

// knownHeadings requires a rule's tenant or kind.
func knownHeadings(record []string) int {
	var found []column
	for _, heading := range record {
		if c, ok := columnOf(heading); ok {
			found = append(found, c)
		}
	}
	if !slices.Contains(found, colTenant) && !slices.Contains(found, colKind) {
		return 0
	}
	return len(found)
}

func layoutOf(record []string, seen *headings) ([]column, error) {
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

func (r *row) fill(layout []column, record []string, table *sheet.Table) error {
	for i, text := range record {
		switch text = strings.TrimSpace(text); {
		case text == "":
		case i >= len(layout) || layout[i] == unnamed:
			return table.Stray(i)
		case (layout[i] == colTenant || layout[i] == colClass) && rounded(text):
			return fmt.Errorf("%s %s looks like an ID that a spreadsheet rounded: format the column as text, or put ' before the name", layout[i], show(text))
		default:
			r[layout[i]] = sheet.Unprotect(text)
		}
	}
	return nil
}

func writeCSV(b *bytes.Buffer, rows []row) error {
	// Excel reads UTF-8 only after a byte-order mark, which scripts are spared while they can be.
	if slices.ContainsFunc(rows, func(r row) bool { return !isASCII(r[colTenant] + r[colClass] + r[colPlan] + r[colURL]) }) {
		b.WriteString(sheet.Mark)
	}
	exported := exportedColumns(rows)
	records := [][]string{(*row)(&columnNames).only(exported)}
	for i := range rows {
		r := &rows[i]
		for _, col := range []column{colTenant, colClass, colPlan, colURL} {
			r[col] = sheet.Protect(r[col])
		}
		records = append(records, r.only(exported))
	}
	return csv.NewWriter(b).WriteAll(records)
}

// exportedColumns are those of the first release, and the later ones that some row uses. So that
// release can still apply the export of a pool that it can read.
func exportedColumns(rows []row) (exported []column) {
	for col := range colSecrets {
		if col <= colExpires || slices.ContainsFunc(rows, func(r row) bool { return r[col] != "" }) {
			exported = append(exported, col)
		}
	}
	return exported
}

func (r *row) only(wanted []column) []string {
	cells := make([]string, len(wanted))
	for i, col := range wanted {
		cells[i] = r[col]
	}
	return cells
}

func isASCII(text string) bool { return utf8.RuneCountInString(text) == len(text) }
