// Package units reads numbers, durations, sizes and switches as people type them. What is
// ambiguous is refused. An error gives the cause and leaves it to the caller to show the text.
package units

import (
	"errors"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	day       = 24 * time.Hour
	maxLength = 64
)

var (
	whole     = regexp.MustCompile(`^([+-]?\d+)(?:[.,]0{1,2})?$`)
	grouped   = regexp.MustCompile(`^[+-]?\d{1,3}(?:(?:[\p{Zs}_'’]\d{3})+|(?:,\d{3}){2,}|(?:\.\d{3}){2,})$`)
	ambiguous = regexp.MustCompile(`^[+-]?\d{1,3}[.,]\d{3}$`)
	exponent  = regexp.MustCompile(`^\d(\.\d{1,3})?[eE]\+?\d\d?$`) // more digits may have been rounded
	separator = regexp.MustCompile(`[^\d+-]`)
	timePart  = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*(\pL*)\s*`)
)

var errNotWhole = errors.New("is not a whole number")

// Int reads a whole number in decimal, such as 16, 016, 16.0 or 1 000.
func Int(text string) (int64, error) {
	text = strings.TrimSpace(text)
	switch {
	case whole.MatchString(text):
		text = whole.FindStringSubmatch(text)[1]
	case grouped.MatchString(text):
		text = separator.ReplaceAllString(text, "")
	case exponent.MatchString(text):
		n, ok := new(big.Rat).SetString(text)
		if !ok || !n.IsInt() {
			return 0, errNotWhole
		}
		text = n.Num().String()
	case ambiguous.MatchString(text):
		return 0, errors.New("could be a decimal or thousands: write digits only")
	default:
		return 0, errNotWhole
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, errors.New("is too large")
	}
	return n, nil
}

// Bool reads yes, true, on or 1, and their opposites.
func Bool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "yes", "y", "on", "1", "1.0":
		return true, nil
	case "false", "f", "no", "n", "off", "0", "0.0":
		return false, nil
	}
	return false, errors.New("is not yes or no")
}

// Bytes reads a size such as 4096, 64MiB or 10 GB.
func Bytes(text string) (int64, error) {
	if strings.Contains(text, ",") {
		return 0, errors.New("has a comma, which could mark a decimal or thousands: write 1.5GiB or 1500MiB")
	}
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 {
		return 0, errors.New("is not a size such as 64MiB or 10GB")
	}
	return int64(n), nil
}

// Duration reads a length of time such as 500ms, 1h30m, 7d or 2 minutes. Only 0 needs no unit.
func Duration(text string) (time.Duration, error) {
	errSyntax := errors.New("is not a duration such as 500ms, 30s, 2h or 7d")
	rest := strings.ToLower(strings.TrimSpace(text))
	if rest == "0" {
		return 0, nil
	}
	if rest == "" || len(rest) > maxLength {
		return 0, errSyntax
	}
	var total big.Rat
	for rest != "" {
		part := timePart.FindStringSubmatch(rest)
		if part == nil {
			return 0, errSyntax
		}
		rest = rest[len(part[0]):]
		if part[2] == "" && rest == "" {
			return 0, errors.New("has no unit: add ms, s, m, h or d")
		}
		count, ok := new(big.Rat).SetString(part[1])
		unit := timeUnit(part[2])
		if !ok || unit == 0 {
			return 0, errSyntax
		}
		total.Add(&total, count.Mul(count, big.NewRat(int64(unit), 1)))
	}
	nanoseconds := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanoseconds.IsInt64() {
		return 0, errors.New("is too long")
	}
	return time.Duration(nanoseconds.Int64()), nil
}

func timeUnit(word string) time.Duration {
	switch word {
	case "ns":
		return time.Nanosecond
	case "us", "µs", "μs":
		return time.Microsecond
	case "ms", "msec", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	}
	return 0
}

// FormatDuration writes d in the largest unit that divides it, such as 90s or 7d.
func FormatDuration(d time.Duration) string {
	for _, word := range []string{"d", "h", "m", "s"} {
		if unit := timeUnit(word); d != 0 && d%unit == 0 {
			return strconv.FormatInt(int64(d/unit), 10) + word
		}
	}
	return d.String()
}
