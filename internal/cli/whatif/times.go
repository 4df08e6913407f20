package whatif

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/config/units"
)

const (
	// Unix times are those of the years 2001 to 2099, in seconds. A smaller number is an offset.
	firstUnix, lastUnix = 1_000_000_000, 4_102_444_800
	// A spreadsheet counts the years 2000 to 2099 as these days.
	firstSerial, lastSerial = 36_526 * time.Second, 73_051 * time.Second
)

var (
	errNotTime = errors.New("is not seconds, a duration such as 1m30s, or a timestamp such as 2026-01-31 09:30:00")
	errRange   = errors.New("is not within the years 1970 to 2099")

	clockTime = regexp.MustCompile(`^(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)
	exponent  = regexp.MustCompile(`^\d([.,]\d+)?[eE][+-]?\d\d?$`)
	// thousands matches a number whose groups cannot be mistaken for decimals.
	thousands = regexp.MustCompile(`^\d{1,3}(?:(?:[\p{Zs}'’_]\d{3})+(?:[.,]\d+)?|(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|(?:,\d{3}){2,}|(?:\.\d{3}){2,})$`)
)

// timeReader reads a column of times, each as the time since origin.
type timeReader struct {
	// unit is that of a bare number, or 0 if the heading names none.
	unit time.Duration
	// commaLocale is set if the file's separator suggests decimal commas.
	commaLocale bool

	firstLine     int
	dated, worded bool
	// layout is the one that read the last timestamp.
	layout       string
	point, comma mark
}

// mark is what the column has shown of "." or ",".
type mark struct {
	decimal bool
	// doubt is for the first number, such as 1,500, in which it could also group thousands.
	doubt error
}

func (r *timeReader) read(text string, line int) (time.Duration, error) {
	if text == "" {
		return 0, errors.New("is empty")
	}
	at, dated, err := r.parse(text, line)
	switch {
	case err != nil:
		return 0, err
	case r.firstLine == 0:
		r.firstLine, r.dated = line, dated
	case dated != r.dated:
		return 0, fmt.Errorf("and that on line %d mix a timestamp with an offset: use one kind", r.firstLine)
	}
	return at, nil
}

func (r *timeReader) parse(text string, line int) (at time.Duration, dated bool, err error) {
	if whole, fraction, ok := r.number(text, line); ok {
		return r.scale(whole, fraction)
	}
	if strings.ContainsAny(text, "eE") && exponent.MatchString(text) {
		n, _ := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64) // the pattern admits only numbers
		if n >= firstUnix {
			return 0, false, errors.New("looks like a Unix time that a spreadsheet rounded: format the column as a number")
		}
		return r.parse(strconv.FormatFloat(n, 'f', 9, 64), line)
	}
	r.worded = true
	if r.dated {
		if t, err := time.Parse(r.layout, text); err == nil {
			return sinceOrigin(t)
		}
	}
	if thousands.MatchString(text) {
		return r.parse(ungroup(text), line)
	}
	if clock := clockTime.FindStringSubmatch(strings.Replace(text, ",", ".", 1)); clock != nil {
		text = clock[1] + "h" + clock[2] + "m" + clock[3] + "s"
	}
	if at, err = time.ParseDuration(text); err != nil {
		at, err = units.Duration(text)
	}
	switch {
	case err != nil:
		return r.timestamp(text)
	case at < 0 || at > horizon:
		return 0, false, errors.New("is not from 0 to 50 years")
	}
	return at, false, nil
}

// digits reads a number that is nothing but digits.
func digits(text string) (int64, bool) {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' }) {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}

// number reads digits with at most one mark. The fraction is in billionths.
func (r *timeReader) number(text string, line int) (whole, fraction int64, ok bool) {
	i := strings.IndexAny(text, ".,")
	if i < 0 {
		whole, ok = digits(text)
		return whole, 0, ok
	}
	before, after := cmp.Or(text[:i], "0"), text[i+1:]
	if whole, ok = digits(before); !ok || after == "" || strings.Trim(after, "0123456789") != "" {
		return 0, 0, false
	}
	fraction, _ = digits((after + "00000000")[:9])
	m := &r.point
	if text[i] == ',' {
		m = &r.comma
	}
	if len(after) != 3 || len(before) > 3 || whole == 0 {
		m.decimal = true
	} else if m.doubt == nil {
		m.doubt = fmt.Errorf("line %d: the time %q could be a decimal or thousands: write %s.%ss or %s%s", line, text, before, after, before, after)
	}
	return whole, fraction, true
}

// ungroup removes the marks between thousands.
func ungroup(text string) string {
	decimal := strings.LastIndexAny(text, ".,")
	var b strings.Builder
	for i, c := range text {
		if c >= '0' && c <= '9' || i == decimal && strings.Count(text, string(c)) == 1 {
			b.WriteRune(c)
		}
	}
	if strings.ContainsAny(b.String(), ".,") {
		b.WriteByte('0') // so that the fraction is not taken for a group
	}
	return b.String()
}

// scale tells a Unix time's unit by its size.
func (r *timeReader) scale(whole, fraction int64) (at time.Duration, dated bool, err error) {
	in := func(unit time.Duration) time.Duration {
		return time.Duration(whole)*unit + time.Duration(fraction)*unit/time.Second
	}
	for unit := time.Second; unit > 0; unit /= 1000 {
		if s := whole / int64(time.Second/unit); s >= firstUnix && s < lastUnix && (r.unit == 0 || r.unit == unit) {
			return in(unit), true, nil
		}
	}
	if unit := cmp.Or(r.unit, time.Second); whole < firstUnix*int64(time.Second/unit) {
		return in(unit), false, nil
	}
	return 0, false, errRange
}

func (r *timeReader) timestamp(text string) (time.Duration, bool, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	t, layout := parseDate(text, "2006-1-2T", "2006-1-2 ", "2006/1/2 ", "2.1.2006 ", "2 Jan 2006 ", "2-Jan-2006 ", "Jan 2, 2006 ")
	if layout != "" {
		r.layout = layout
		return sinceOrigin(t)
	}
	monthFirst, us := parseDate(text, "1/2/2006 ")
	dayFirst, other := parseDate(text, "2/1/2006 ")
	switch {
	case us != "" && other != "" && !monthFirst.Equal(dayFirst):
		return 0, false, errors.New("could have the day or the month first: write it as in 2026-01-31 09:30:00")
	case us != "":
		return sinceOrigin(monthFirst)
	case other != "":
		return sinceOrigin(dayFirst)
	case strings.Count(text, ":") == 1 && !strings.ContainsAny(text, " T"):
		return 0, false, errors.New("could be hours and minutes, or minutes and seconds: write all three, as in 00:01:30")
	}
	return 0, false, errNotTime
}

// parseDate returns the layout that fits, or "". Each date ends in what parts it from the time.
func parseDate(text string, dates ...string) (time.Time, string) {
	for _, date := range dates {
		for _, clock := range []string{
			"15:04:05Z07:00", "15:04:05", "15:04", "3:04:05 PM", "3:04 PM", "15:04:05Z07", "15:04:05Z0700", "15:04:05 Z07:00",
			"15:04:05 Z0700", "15:04:05 UTC", "15:04Z07:00", "",
		} {
			layout := strings.TrimSpace(date + clock)
			if t, err := time.Parse(layout, text); err == nil {
				return t, layout
			}
		}
	}
	return time.Time{}, ""
}

func sinceOrigin(t time.Time) (time.Duration, bool, error) {
	if t.Unix() < 0 || t.Unix() >= lastUnix {
		return 0, false, errRange
	}
	return t.Sub(origin), true, nil
}

// doubt returns what the whole column, from first to last, leaves ambiguous.
func (r *timeReader) doubt(first, last time.Duration) error {
	switch {
	case r.comma.doubt != nil && (!r.comma.decimal || r.point.decimal):
		return r.comma.doubt
	case r.point.doubt != nil && (r.comma.decimal || r.commaLocale && !r.point.decimal):
		return r.point.doubt
	case r.unit == 0 && !r.worded && first >= firstSerial && last < lastSerial:
		return fmt.Errorf("line %d: the times could be seconds or a spreadsheet's day numbers: "+
			"name the column seconds, or format it as 2026-01-31 09:30:00", r.firstLine)
	}
	return nil
}
