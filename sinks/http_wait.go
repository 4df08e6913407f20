package sinks

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	maxRetryAfter = time.Hour
	// trustedSkew is how far a server's Date, which has whole seconds, may be from a clock that agrees with it.
	trustedSkew = 2 * time.Second
)

// statedWait is how long a refusal asks to be left alone, or zero.
func statedWait(header http.Header, now time.Time) time.Duration {
	if date, err := http.ParseTime(header.Get("Date")); err == nil && now.Sub(date).Abs() > trustedSkew {
		now = date
	}
	millis := number(cmp.Or(header.Get("Retry-After-Ms"), header.Get("X-Ms-Retry-After-Ms")))
	return cmp.Or(seconds(millis/1000), retryAfter(header.Get("Retry-After"), now), untilReset(header, now))
}

// retryAfter reads seconds or a date. What is past or unreadable is zero, which leaves the wait to backoff.
func retryAfter(value string, now time.Time) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return bounded(date.Sub(now))
	}
	return seconds(math.Ceil(number(value)))
}

// spentPolicy matches the IETF's RateLimit field, in its two drafts, where nothing remains.
var spentPolicy = regexp.MustCompile(`\b(?:r|remaining)=0\s*[;,]\s*(?:t|reset)=(\d+)`)

// untilReset reads headers such as X-RateLimit-Reset and anthropic-ratelimit-tokens-reset. Providers
// send them with every answer, so a limit that has something remaining is not the cause. The wait is
// until all that are spent have reset or, if none is known to be, until the first of the rest has.
func untilReset(header http.Header, now time.Time) time.Duration {
	var spent, unknown time.Duration
	for _, match := range spentPolicy.FindAllStringSubmatch(strings.Join(header.Values("Ratelimit"), ","), -1) {
		spent = max(spent, seconds(number(match[1])))
	}
	for name := range header {
		if !strings.Contains(name, "-Reset") || !strings.Contains(name, "Ratelimit") && !strings.Contains(name, "Rate-Limit") {
			continue
		}
		wait := resetIn(header.Get(name), now)
		remaining := header.Get(strings.Replace(strings.TrimSuffix(name, "-After"), "-Reset", "-Remaining", 1))
		switch left, err := strconv.ParseFloat(remaining, 64); {
		case err == nil && left < 1:
			spent = max(spent, wait)
		case err != nil && wait > 0:
			unknown = min(cmp.Or(unknown, wait), wait)
		}
	}
	return cmp.Or(spent, unknown)
}

// resetIn reads seconds, a Unix time in seconds or milliseconds, a duration such as 6m0s, or a date.
func resetIn(value string, now time.Time) time.Duration {
	switch n := number(value); {
	case n >= 1e12:
		return seconds((n - float64(now.UnixMilli())) / 1000)
	case n >= 1e9:
		return seconds(n - float64(now.UnixMilli())/1000)
	case n > 0:
		return seconds(n)
	}
	if wait, err := time.ParseDuration(value); err == nil {
		return bounded(wait)
	}
	if date, err := time.Parse(time.RFC3339, value); err == nil {
		return bounded(date.Sub(now))
	}
	return retryAfter(value, now)
}

// number reads digits with a decimal point. It is zero if they are malformed, and infinite if too large.
func number(text string) float64 {
	if strings.Trim(text, "0123456789.") != "" {
		return 0
	}
	n, _ := strconv.ParseFloat(text, 64)
	return n
}

func seconds(n float64) time.Duration {
	return time.Duration(math.Round(min(max(n, 0), maxRetryAfter.Seconds()) * float64(time.Second)))
}

func bounded(wait time.Duration) time.Duration { return min(max(wait, 0), maxRetryAfter) }
