package rulefile

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/policy"
)

// Cells and flags share these parsers, whose errors read well after the value.

// ParseInt reads a whole number that fits 32 bits.
func ParseInt(text string) (int, error) {
	n, err := units.Int(text)
	if n < math.MinInt32 || n > math.MaxInt32 {
		return 0, errors.New("is too large")
	}
	return int(n), err
}

// ParseSeconds reads a duration of whole seconds.
func ParseSeconds(text string) (int64, error) {
	d, err := units.Duration(text)
	if err == nil && d%time.Second != 0 {
		err = errors.New("is not a whole number of seconds")
	}
	return int64(d / time.Second), err
}

// ParseAttempts reads a number of attempts, or "unlimited".
func ParseAttempts(text string) (policy.Attempts, error) {
	if strings.EqualFold(strings.TrimSpace(text), policy.UnlimitedAttempts.String()) {
		return policy.UnlimitedAttempts, nil
	}
	n, err := ParseInt(text)
	if err != nil {
		err = fmt.Errorf("%w: give a number of attempts, or unlimited", err)
	}
	return policy.Attempts(n), err
}

// ParseOverflow reads a way to overflow.
func ParseOverflow(text string) (policy.Overflow, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "drop":
		return policy.OverflowDrop, nil
	case "dead-letter", "dead letter", "dead_letter", "deadletter":
		return policy.OverflowDead, nil
	}
	return "", errors.New("is not dead-letter or drop")
}
