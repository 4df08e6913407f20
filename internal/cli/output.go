package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

// output prints a command's result. Everything for people passes through escape, so that no
// name, reason or body can move the cursor or forge a line.
type output struct {
	stdout *bufio.Writer
	stderr io.Writer
	json   bool
}

func outputOf(cmd *cobra.Command) *output {
	asJSON, _ := cmd.Flags().GetBool("json") // the root defines it
	return &output{stdout: bufio.NewWriter(cmd.OutOrStdout()), stderr: cmd.ErrOrStderr(), json: asJSON}
}

// flush returns the first error of any write to standard output.
func (o *output) flush() error { return o.stdout.Flush() }

// show prints result as JSON if that was asked for, and else calls forPeople.
func show[T any](o *output, result T, forPeople func(*output, T)) error {
	if !o.json {
		forPeople(o, result)
		return nil
	}
	encoder := json.NewEncoder(o.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

// done reports the success of a command that has no other result.
func (o *output) done(text string) error {
	return show(o, map[string]bool{"ok": true}, func(o *output, _ map[string]bool) { o.line("%s", text) })
}

func (o *output) line(format string, args ...any) {
	fmt.Fprintln(o.stdout, escape(fmt.Sprintf(format, args...)))
}

// note prints to standard error, where it does not disturb a script.
func (o *output) note(format string, args ...any) {
	_ = o.flush() // keeps the order on a terminal; an error is kept for the last flush
	fmt.Fprintln(o.stderr, escape(fmt.Sprintf(format, args...)))
}

func (o *output) noteMore(shown, offset int, total int64) {
	if int64(offset+shown) < total {
		o.note("Showing %d of %s. Use --limit and --offset for more.", shown, humanize.Comma(total))
	}
}

// table prints a row for each item, or ifEmpty if there is none. The header's cells are separated by commas.
// A column whose heading ends in ? is left out if it is empty.
func table[T any](o *output, header string, items []T, row func(T) []string, ifEmpty string) {
	if len(items) == 0 {
		o.line("%s", ifEmpty)
		return
	}
	rows := [][]string{strings.Split(header, ",")}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	for i := len(rows[0]) - 1; i >= 0; i-- {
		var optional bool
		rows[0][i], optional = strings.CutSuffix(rows[0][i], "?")
		if optional && !slices.ContainsFunc(rows[1:], func(cells []string) bool { return cells[i] != "" }) {
			for n := range rows {
				rows[n] = slices.Delete(rows[n], i, i+1)
			}
		}
	}
	o.columns(rows)
}

// fields prints pairs of label and value, except those with no value.
func (o *output) fields(pairs ...string) {
	var rows [][]string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			rows = append(rows, []string{pairs[i] + ":", pairs[i+1]})
		}
	}
	o.columns(rows)
}

func (o *output) columns(rows [][]string) {
	w := tabwriter.NewWriter(o.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = escape(cell); cell == "" {
				row[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // stdout keeps the error for flush
}

// escape writes what a terminal would act on or hide as Go does, such as \n or \x1b.
func escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// clip shortens text to about that many characters.
func clip(text string, width int) string {
	if short := fmt.Sprintf("%.*s", width, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}

func number[T int | int64](n T) string { return humanize.Comma(int64(n)) }

func count[T int | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// span writes seconds in at most two units, such as 4.2s, 3m05s or 12d04h.
func span(seconds float64) string {
	s := int64(min(math.Round(seconds), 1e15))
	switch {
	case seconds < 10:
		return strconv.FormatFloat(math.Round(seconds*10)/10, 'f', -1, 64) + "s"
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s%3600/60)
	}
	return fmt.Sprintf("%dd%02dh", s/86400, s%86400/3600)
}

// moment is empty for the zero time.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// when returns text if condition holds.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
