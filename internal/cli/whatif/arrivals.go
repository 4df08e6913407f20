package whatif

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/cli/sheet"
	"github.com/weir/weir/internal/config/units"
)

// MaxFileBytes is the most that ReadArrivals takes.
const MaxFileBytes = 128 << 20

type column int

const (
	ignored column = iota
	timeColumn
	countColumn
	costColumn
	unnamed
)

// columnOf also returns the unit that a time's heading names, if any.
func columnOf(heading string) (column, time.Duration) {
	words := strings.FieldsFunc(strings.ToLower(heading), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	switch strings.Join(words, "") {
	case "time", "timestamp", "datetime", "at", "timeutc":
		return timeColumn, 0
	case "seconds", "times", "timeseconds":
		return timeColumn, time.Second
	case "ms", "timems", "timestampms":
		return timeColumn, time.Millisecond
	case "count", "messages":
		return countColumn, 0
	case "cost":
		return costColumn, 0
	}
	if strings.TrimSpace(heading) == "" {
		return unnamed, 0
	}
	return ignored, 0
}

func knownHeadings(cells []string) int {
	known, timed := 0, false
	for _, heading := range cells {
		if c, _ := columnOf(heading); c != ignored && c != unnamed {
			known, timed = known+1, timed || c == timeColumn
		}
	}
	if !timed {
		return 0
	}
	return known
}

// file is a CSV of arrivals being read.
type file struct {
	*sheet.Table
	layout []column
	times  timeReader
	Traffic
}

// ReadArrivals reads a CSV with the column time, and optionally count and cost. Rows may be in any order.
func ReadArrivals(r io.Reader) (Traffic, error) {
	text, err := sheet.ReadText(r, MaxFileBytes)
	if err != nil {
		return Traffic{}, err
	}
	var f file
	if f.Table, err = sheet.Open(text, knownHeadings); errors.Is(err, sheet.ErrNoHeader) {
		return Traffic{}, fmt.Errorf("%w: put one such as time, or time,count,cost, above the rows", err)
	} else if err != nil {
		return Traffic{}, err
	}
	f.Arrivals = make([]Arrival, 0, min(strings.Count(text, "\n"), MaxMessages))
	line, err := f.Line, f.readHeadings()
	for err == nil {
		var cells []string
		if cells, line, err = f.Next(); err == nil {
			err = f.readRow(cells, line)
		}
	}
	if !errors.Is(err, io.EOF) {
		return Traffic{}, fmt.Errorf("line %d: %w", line, err)
	}
	return f.finish()
}

func (f *file) readHeadings() error {
	for _, heading := range f.Headings {
		c, unit := columnOf(heading)
		switch first := slices.Index(f.layout, c); {
		case c == ignored && strings.EqualFold(strings.TrimSpace(heading), "date"):
			return errors.New("the date is in a column of its own: join it to the time, as in 2026-01-31 09:30:00")
		case c == ignored:
			f.Notes = append(f.Notes, fmt.Sprintf("ignored the column %.40q", heading))
		case c != unnamed && first >= 0:
			return fmt.Errorf("the columns %.40q and %.40q mean the same: keep one", f.Headings[first], heading)
		case c == timeColumn:
			f.times = timeReader{unit: unit, commaLocale: f.Separator == ';'}
		}
		f.layout = append(f.layout, c)
	}
	return nil
}

func (f *file) readRow(cells []string, line int) error {
	var row [unnamed]string
	for i, text := range cells {
		switch text = strings.TrimSpace(text); {
		case text == "":
		case i >= len(f.layout) || f.layout[i] == unnamed:
			return f.Stray(i)
		default:
			row[f.layout[i]] = text
		}
	}
	if row == [unnamed]string{} {
		return nil
	}
	at, err := f.times.read(row[timeColumn], line)
	if err != nil {
		return fmt.Errorf("the time %.40q %w", row[timeColumn], err)
	}
	count, err := amount("count", row[countColumn])
	if err != nil {
		return err
	}
	cost, err := amount("cost", row[costColumn])
	if err != nil {
		return err
	}
	if int64(len(f.Arrivals))+count > MaxMessages {
		return errTooMany
	}
	for range count {
		f.Arrivals = append(f.Arrivals, Arrival{at, max(cost, 1)})
	}
	return nil
}

// amount is 1 for an empty cell.
func amount(name, text string) (int64, error) {
	if text == "" {
		return 1, nil
	}
	n, plain := digits(text)
	var err error
	if !plain {
		n, err = units.Int(text)
	}
	if err == nil && (n < 0 || n > MaxCost) {
		err = errors.New("is not from 0 to 10^12")
	}
	if err != nil {
		return 0, fmt.Errorf("the %s %.40q %w", name, text, err)
	}
	return n, nil
}

// finish orders the arrivals, and starts the traffic at the first one's whole second.
func (f *file) finish() (Traffic, error) {
	if len(f.Arrivals) == 0 {
		return Traffic{}, errors.New("the file has no arrivals")
	}
	byTime := func(a, b Arrival) int { return cmp.Compare(a.At, b.At) }
	if !slices.IsSortedFunc(f.Arrivals, byTime) {
		slices.SortStableFunc(f.Arrivals, byTime)
	}
	first, last := f.Arrivals[0].At, f.Arrivals[len(f.Arrivals)-1].At
	if err := f.times.doubt(first, last); err != nil {
		return Traffic{}, err
	}
	start := first.Truncate(time.Second)
	if last-start > horizon {
		return Traffic{}, errTooLong
	}
	for i := range f.Arrivals {
		f.Arrivals[i].At -= start
	}
	f.Start, f.Description = origin.Add(start), "arrivals over "+Span((last-first).Seconds())
	if f.times.dated {
		f.Description += " from " + f.Start.Format(time.RFC3339)
	}
	return f.Traffic, nil
}
