package throttle

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxTextBytes = 1024

var (
	// A token is a number, a word, or any other single character that is not a separator.
	tokenPattern = regexp.MustCompile(`\.?[0-9][0-9_.]*|\pL+|[^\s\pZ,()\x{feff}]`)
	// A hyphen or underscore between words is a space, as in token_bucket.
	wordJoint      = regexp.MustCompile(`(\pL)[-_](\pL)`)
	numberPattern  = regexp.MustCompile(`^([0-9]+(_[0-9]+)*|[0-9]*\.[0-9]+)$`)
	groupedByComma = regexp.MustCompile(`[0-9],[0-9]`)
	groupedByDot   = regexp.MustCompile(`^[1-9][0-9]{0,2}\.[0-9]{2}0$`)

	periodUnits = vocabulary(map[time.Duration]string{
		time.Nanosecond:  "ns",
		time.Microsecond: "us µs μs",
		time.Millisecond: "ms msec millisecond milliseconds",
		time.Second:      "s sec secs second seconds",
		time.Minute:      "m min mins minute minutes",
		time.Hour:        "h hr hrs hour hours",
		day:              "d day days",
		week:             "w wk week weeks",
	})
	// rateWords stand for a period and what is counted: requests or queries, or tokens.
	rateWords = vocabulary(map[Limit]string{
		{Period: time.Second, Messages: true}: "rps qps",
		{Period: time.Minute, Messages: true}: "rpm qpm",
		{Period: time.Hour, Messages: true}:   "rph",
		{Period: day, Messages: true}:         "rpd qpd",
		{Period: time.Minute}:                 "tpm",
		{Period: time.Hour}:                   "tph",
		{Period: day}:                         "tpd",
	})
	// countsMessages says, for each word that can name what is counted, whether it sets Messages.
	countsMessages = vocabulary(map[bool]string{
		true:  "messages message msgs msg requests request reqs req",
		false: "units unit tokens bytes",
	})
	algorithmWords = vocabulary(map[Algorithm]string{
		TokenBucket:   "token tokenbucket",
		LeakyBucket:   "leaky leakybucket",
		FixedWindow:   "fixed fixedwindow",
		SlidingLog:    "log slidinglog slidingwindowlog",
		SlidingWindow: "sliding slidingwindow slidingwindowcounter",
	})
)

func vocabulary[T comparable](spellings map[T]string) map[string]T {
	words := map[string]T{}
	for meaning, list := range spellings {
		for word := range strings.FieldsSeq(list) {
			words[word] = meaning
		}
	}
	return words
}

// Parse reads "COUNT/PERIOD [ALGORITHM] [burst=N] [messages] [delivered]", up to 8 of them joined
// by "+", or "unlimited". Case, spaces and usual spellings do not matter: "500 requests per minute" is
// "500/min messages". A fraction becomes a whole count, so "0.5/s" is "1/2s". What is ambiguous,
// zero or longer than 1024 bytes is refused with the cause.
func Parse(s string) (Limits, error) {
	if len(s) > maxTextBytes {
		return nil, fmt.Errorf("the limit is longer than %d bytes", maxTextBytes)
	}
	if slices.Equal(tokenize(s), []string{unlimited}) {
		return nil, nil
	}
	parts := strings.Split(s, "+")
	if len(parts) > maxLimits {
		return nil, errTooMany
	}
	limits := make(Limits, len(parts))
	for i, part := range parts {
		var err error
		if limits[i], err = parseLimit(part); err != nil {
			return nil, fmt.Errorf("limit %q: %w", strings.TrimSpace(s), err)
		}
	}
	return limits, nil
}

func tokenize(s string) []string {
	return tokenPattern.FindAllString(wordJoint.ReplaceAllString(strings.ToLower(s), "$1 $2"), -1)
}

// parser consumes the tokens of one limit.
type parser struct {
	tokens           []string
	limit            Limit
	hasAlgorithm     bool
	hasWhatIsCounted bool
}

func parseLimit(s string) (Limit, error) {
	if groupedByComma.MatchString(s) {
		return Limit{}, errors.New("a comma in a number is ambiguous: write 1000 or 1.5")
	}
	p := parser{tokens: tokenize(s)}
	count, err := p.count()
	if err != nil {
		return Limit{}, err
	}
	p.delivered()
	p.whatIsCounted()
	p.delivered()
	period, err := p.period()
	if err != nil {
		return Limit{}, err
	}
	for len(p.tokens) > 0 {
		if err := p.option(); err != nil {
			return Limit{}, err
		}
	}
	if p.limit.Monthly && !p.hasAlgorithm {
		p.limit.Algorithm = FixedWindow
	}
	if !count.IsInt() && !p.limit.Algorithm.isBucket() && whole(count.Num()) != 1 {
		return Limit{}, fmt.Errorf("a %s needs a whole count", p.limit.Algorithm)
	}
	if !period.IsInt() {
		return Limit{}, errors.New("the period must be a whole number of nanoseconds")
	}
	p.limit.Count = whole(count.Num())
	p.limit.Period = time.Duration(whole(new(big.Int).Mul(period.Num(), count.Denom())))
	return p.limit, p.limit.validate()
}

// whole returns n, or if it is too large for an int64, a value that validation refuses as too large.
func whole(n *big.Int) int64 {
	if !n.IsInt64() {
		return int64(Never)
	}
	return n.Int64()
}

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

// accept consumes the next token if it is one of words.
func (p *parser) accept(words ...string) bool {
	if !slices.Contains(words, p.peek()) {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

// lookUp consumes the next token if it is in words, and returns its meaning.
func lookUp[T any](p *parser, words map[string]T) (T, bool) {
	meaning, ok := words[p.peek()]
	if ok {
		p.tokens = p.tokens[1:]
	}
	return meaning, ok
}

// number consumes the next token if it is a number, with its "k" if it has one.
func (p *parser) number() (*big.Rat, bool) {
	if !numberPattern.MatchString(p.peek()) {
		return nil, false
	}
	n, ok := new(big.Rat).SetString(strings.ReplaceAll(p.peek(), "_", ""))
	p.tokens = p.tokens[1:]
	if ok && p.accept("k") {
		n.Mul(n, big.NewRat(1000, 1))
	}
	return n, ok
}

func (p *parser) count() (*big.Rat, error) {
	switch first := p.peek(); {
	case first == "":
		return nil, errors.New("a limit is missing: write one such as 100/s, or unlimited")
	case first == unlimited:
		return nil, errors.New("unlimited must stand alone")
	case first == "-":
		return nil, errors.New("the count cannot be negative: for no limit, write unlimited")
	case groupedByDot.MatchString(first):
		return nil, fmt.Errorf("%s is ambiguous: leave out the dot or the last zeros", first)
	}
	n, ok := p.number()
	switch {
	case !ok:
		return nil, fmt.Errorf("%q is not a count: write a limit such as 100/s, or unlimited", p.peek())
	case n.Sign() == 0:
		return nil, errors.New("a count of zero lets nothing pass: use pause instead")
	case numberPattern.MatchString(p.peek()) || p.peek() == "'":
		return nil, errors.New("write the count without separators, such as 10000")
	}
	return n, nil
}

// period returns nanoseconds, from "rps" or from such as "/s", "per 10 seconds" or "/1m30s".
func (p *parser) period() (*big.Rat, error) {
	if rate, ok := lookUp(p, rateWords); ok {
		if !p.hasWhatIsCounted {
			p.limit.Messages = rate.Messages
		}
		return big.NewRat(int64(rate.Period), 1), nil
	}
	if !p.accept("/", "per", "a", "an", "every", "each") {
		if p.peek() != "" {
			return nil, fmt.Errorf("expected / and a period after the count, such as 100/s, not %q", p.peek())
		}
		return nil, errors.New("the period is missing: add one such as /s or /min")
	}
	if p.limit.Monthly = p.month(); p.limit.Monthly {
		return big.NewRat(int64(month), 1), nil
	}
	total := new(big.Rat)
	for more := true; more; more = p.periodGoesOn() {
		n, ok := p.number()
		if !ok {
			n = big.NewRat(1, 1)
		}
		unit, ok := lookUp(p, periodUnits)
		if !ok {
			return nil, unitError(p.peek())
		}
		total.Add(total, n.Mul(n, big.NewRat(int64(unit), 1)))
	}
	return total, nil
}

// month consumes a period of one month.
func (p *parser) month() bool {
	before := p.tokens
	p.accept("1")
	p.accept("calendar")
	if !p.accept("mo", "mon", "month", "months") {
		p.tokens = before
	}
	return len(p.tokens) < len(before)
}

func (p *parser) periodGoesOn() bool {
	return len(p.tokens) > 1 && numberPattern.MatchString(p.tokens[0]) && periodUnits[p.tokens[1]] > 0
}

func unitError(word string) error {
	switch word {
	case "":
		return errors.New("the period needs a unit: ms, s, min, h, day, week or month")
	case "mo", "month", "months", "y", "yr", "year", "years":
		return errors.New("years and runs of months vary in length: give the period as month, or in days, such as 90days")
	}
	return fmt.Errorf("%q is not a unit of time: use ms, s, min, h, day, week or month", word)
}

func (p *parser) option() error {
	switch {
	case p.accept("burst"):
		return p.burst()
	case p.whatIsCounted() || p.algorithm() || p.delivered():
		return nil
	}
	return fmt.Errorf("unexpected %q: after the period can come, once each, an algorithm "+
		"(token, leaky, fixed, log or sliding), burst=N, messages and delivered; join limits with +", p.peek())
}

func (p *parser) burst() error {
	if p.limit.Burst != 0 {
		return errors.New("the burst is given twice")
	}
	p.accept("=", ":", "of")
	ambiguous := groupedByDot.MatchString(p.peek())
	n, ok := p.number()
	if !ok || ambiguous || !n.IsInt() || n.Sign() == 0 {
		return errBurst
	}
	p.limit.Burst = whole(n.Num())
	return nil
}

func (p *parser) whatIsCounted() bool {
	if p.hasWhatIsCounted {
		return false
	}
	messages, ok := lookUp(p, countsMessages)
	if ok {
		p.limit.Messages, p.hasWhatIsCounted = messages, true
	}
	return ok
}

func (p *parser) delivered() bool {
	if p.limit.Delivered {
		return false
	}
	p.limit.Delivered = p.accept("delivered")
	return p.limit.Delivered
}

// algorithm consumes the longest run of words that names an algorithm.
func (p *parser) algorithm() bool {
	for n := min(3, len(p.tokens)); n > 0 && !p.hasAlgorithm; n-- {
		if a, ok := algorithmWords[strings.Join(p.tokens[:n], "")]; ok {
			p.limit.Algorithm, p.hasAlgorithm, p.tokens = a, true, p.tokens[n:]
			return true
		}
	}
	return false
}
