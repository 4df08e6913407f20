package throttle_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/throttle"
)

var spellings = map[string][]string{
	"100/s":   {" 100 / S ", "100/sec", "100 per second", "100/1s", "100.0/s", "100/s token_bucket", "100/s TokenBucket", "\ufeff100\u00a0/s\r\n", "0100/s"},
	"100/min": {"100 per minute", "100/1m", "100/60s", "100 a minute", "100 TPM", "100 rpm tokens", "100/1m0s"},
	"1/2s":    {"0.5/s", ".5/s", "1 every 2 seconds"},
	"5/2s":    {"2.5/s"}, "1/1000s": {"0.001/s"}, "5/10s": {"5 per 10 secs"}, "5/90s": {"5/1m30s", "5/1.5min"},
	"5/500ms": {"5/0.5s"}, "5/7day": {"5/week", "5/7d"}, "1/2s fixed": {"0.5/s fixed"},
	"2/s burst=10":    {"2/s burst 10", "2/s, burst: 10", "2/s (BURST = 10)", "2/s burst=10 token bucket"},
	"10/s leaky":      {"10/s leaky-bucket", "10/s Leaky Bucket"},
	"20/h log":        {"20/h sliding-log", "20/hour sliding_log", "20 an hour sliding window log"},
	"50/min sliding":  {"50/min sliding-window", "50/min sliding window counter"},
	"10000/day fixed": {"10_000/d fixed-window", "10k/24h fixed"},
	"500/min messages + 90000/min": {
		"500 rpm + 90k tokens per minute", "500 RPM + 90k tpm", "500 messages/min+90000/min", "500 requests per minute + 90k tokens per minute", "500/min requests + 90000/min", "500 req/min + 90000 units/min",
	},
	"20/s + 10000/day fixed":         {"20/s+10000/DAY Fixed"},
	"9/day fixed messages delivered": {"9 delivered messages per day, fixed", "9 requests delivered/day fixed", "9/day Delivered fixed-window requests"},
	"100/s messages":                 {"100rps", "100 QPS", "100 rps requests"},
	"1000/month":                     {"1k per month", "1000/mo", "1000/1 Month fixed", "1000 per calendar month"},
	"unlimited":                      {" Unlimited\n"},
}

var refusals = map[string]string{
	"": "missing", "100": "period is missing", "1,000/s": "ambiguous", "10.000/day": "ambiguous", "10 000/day": "separators",
	"0/s": "pause", "0.0/s": "pause", "-1/s": "negative", "1/0s": "period must be", "1/10": "needs a unit", "1/": "needs a unit",
	"1/year": "vary in length", "1/2months": "vary in length", "1/month log": "vary in length", "0.5/month": "vary in length",
	"1/fortnight": "not a unit", "1/us": "period must be", "1/9999days": "period must be",
	"1/s +": "missing", "1/s + unlimited": "alone", "1/s 2/min": "join limits with +", "fast": "not a count", "1.2.3/s": "not a count",
	"1e3/s": "expected /", "1M/s": "expected /", "1/s burst=0": "burst must", "1/s burst=1.5": "burst must", "1/s burst": "burst must",
	"1/s burst=1.000": "burst must", "1/s burst=1 burst=2": "twice", "1/s leaky burst=2": "only a token-bucket",
	"1/s leaky fixed": `unexpected "fixed"`, "1/s slidding": `unexpected "slidding"`, "1 tokens/s messages": "unexpected",
	"100001/h log": "sliding-window", "2.5/s fixed": "whole count", "99999999999999999999/s": "at most 10^15",
	"1/s delivered delivered": `unexpected "delivered"`,
	"1/s \x1b[2J":             `\x1b`, strings.Repeat("1/s+", 8) + "1/s": "at most 8", strings.Repeat("1", 2000): "1024 bytes",
}

func TestParseSpellings(t *testing.T) {
	for canonical, others := range spellings {
		for _, text := range append(others, canonical) {
			want(t, text, parse(t, text).String(), canonical)
		}
	}
	want(t, "fields", parse(t, "2 requests/s burst=10")[0], throttle.Limit{Count: 2, Period: sec, Burst: 10, Messages: true})
}

func TestParseNamesTheCause(t *testing.T) {
	for text, cause := range refusals {
		if limits, err := throttle.Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Parse(%q) = %v, %v; want an error with %q", text, limits, err, cause)
		}
	}
}

func TestLimitsAreTextInJSON(t *testing.T) {
	var limits throttle.Limits
	must(t, json.Unmarshal([]byte(`"10 per second leaky"`), &limits))
	if json.Unmarshal([]byte(`"10"`), &limits) == nil {
		t.Error("a bare count was accepted")
	}
	data, err := json.Marshal([]throttle.Limits{limits, nil})
	must(t, err)
	want(t, "JSON", string(data), `["10/s leaky","unlimited"]`)
}

func TestDescribe(t *testing.T) {
	for text, words := range map[string]string{
		"unlimited":           "No limit: every message may pass at once.",
		"10000/day":           "At most 1 unit at once, then 10000 per day: up to 10001 in any day.",
		"1000/s leaky":        "At most 1000 units per second, evenly spaced: up to 1006 in any second.",
		"5/10s log messages":  "At most 5 messages in any 10 seconds, possibly all at once.",
		"5/h log delivered":   "At most 5 delivered units in any hour, possibly all at once.",
		"50/min sliding":      "At most 50 units per minute by an estimate over two windows: up to 99 in any minute after a burst at a window's end.",
		"1/s log + 9/h fixed": "At most 1 unit in any second, possibly all at once. Also at most 9 units per hour, in windows aligned to UTC: up to 18 across a boundary.",
	} {
		want(t, text, parse(t, text).Describe(), words)
	}
}

func FuzzParse(f *testing.F) {
	for _, others := range spellings {
		f.Add(others[0])
	}
	for text := range refusals {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		limits, err := throttle.Parse(text)
		if err != nil {
			return
		}
		if again := parse(t, limits.String()); !slices.Equal(again, limits) {
			t.Fatalf("%q gave %#v, which reads back as %#v", text, limits, again)
		}
		want(t, "first wait", limiter(t, text).Take(start, 1), 0)
	})
}
