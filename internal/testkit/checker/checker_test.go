package checker

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

const ms = time.Millisecond

var midnight = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(millis int) time.Time { return midnight.Add(time.Duration(millis) * ms) }

// send adds a message that was accepted at the first attempt.
func send(h *History, tenant string, when time.Time, cost int64) {
	id := strconv.Itoa(len(h.Published))
	h.Published = append(h.Published, Message{Tenant: tenant, ID: id, Cost: cost})
	h.Requests = append(h.Requests, Request{At: when, Tenant: tenant, ID: id, Key: id, Accepted: true})
}

// timeline reads "0 0 500x3" as requests at those milliseconds, the last with a cost of 3.
func timeline(text string) (h History) {
	for _, word := range strings.Fields(text) {
		when, times, _ := strings.Cut(word, "x")
		millis, _ := strconv.Atoi(when)
		cost, _ := strconv.ParseInt(times, 10, 64)
		send(&h, "t", at(millis), cost)
	}
	return h
}

// story reads "a b! b" as requests a millisecond apart, of which the second was refused.
func story(published []Message, text string) History {
	h := History{Published: published}
	for i, word := range strings.Fields(text) {
		id, refused := strings.CutSuffix(word, "!")
		h.Requests = append(h.Requests, Request{At: at(i), ID: id, Key: id, Accepted: !refused})
	}
	return h
}

// want checks that err holds the finding, or is nil if that is empty.
func want(t *testing.T, name string, err error, finding string) {
	t.Helper()
	if (err == nil) != (finding == "") || err != nil && !strings.Contains(err.Error(), finding) {
		t.Errorf("%s: got %v, want %q", name, err, finding)
	}
}

func TestBounds(t *testing.T) {
	token := Limit{Count: 2, Period: time.Second, Burst: 3}
	leaky := Limit{Algorithm: LeakyBucket, Count: 10, Period: time.Second}
	fixed := Limit{Algorithm: FixedWindow, Count: 2, Period: time.Second}
	log := Limit{Algorithm: SlidingLog, Count: 2, Period: time.Second}
	sliding := Limit{Algorithm: SlidingWindow, Count: 4, Period: time.Second}
	daily := Limit{Count: 1e9, Period: 24 * time.Hour, Burst: 1e9}
	for _, c := range []struct {
		limit             Limit
		jitter            time.Duration
		within, over, why string
	}{
		{token, 0, "0 0 0 500 1000", "0 0 0 500 999", "5 units in the 999ms"},
		{token, 0, "0 9000 9000 9000", "0 9000 9000 9000 9000", "4 units in the 0s"},
		{token, 100 * ms, "0 0 0 400 900", "0 0 0 400 800", "5 units"},
		{token, 0, "0 500x9", "0 499x9", "10 units"},
		{token, 0, "0x9 3500", "0x9 3499", "10 units"},
		{token, 600 * ms, "0x9 1", "0x9 600", "10 units"},
		{Limit{Count: 2, Period: time.Second, Burst: 2, Messages: true}, 0, "0x9 0x9", "0 0 0", "3 units"},
		{daily, 0, "0x1000000000 43200000x500000000", "0x1000000000 43200000x500000001", "1500000001 units"},
		{leaky, 0, "0 95 195", "0 95 194", "3 units"},
		{leaky, 0, "0x5 495", "0x5 494", "6 units"},
		{leaky, 0, "0 9000 9100", "0 9000 9001", "2 units"},
		{fixed, 0, "999 999 1000 1000", "1000 1500 1999", "3 units"},
		{fixed, 50 * ms, "999 1049 1100 1200", "999 1050 1100 1200", "3 units"},
		{fixed, 50 * ms, "998 999 1001 1100", "998 999 1001 1100 1200", "3 units"},
		// The timeline starts on a Tuesday, six days before a new week.
		{Limit{Algorithm: FixedWindow, Count: 1, Period: 7 * 24 * time.Hour}, 0, "0 518400000", "0 518399999", "2 units"},
		{log, 0, "999 999 1999 1999", "999 999 1998", "3 units"},
		{log, 50 * ms, "0x2 950", "0x2 949", "3 units"},
		{sliding, 0, "0x4 1250 1500", "0x4 1250 1499", "estimate of 4.004"},
		{sliding, 0, "0x4 2000x4", "0x4 999", "estimate of 5.000"},
		{sliding, 50 * ms, "900x3 1049", "900x3 1050x2", "estimate of 4.850"},
	} {
		want(t, c.within, timeline(c.within).CheckLimit(c.limit, Scope{Jitter: c.jitter}), "")
		want(t, c.over, timeline(c.over).CheckLimit(c.limit, Scope{Jitter: c.jitter}), c.why)
	}
	want(t, "no limit", History{}.CheckLimit(Limit{}, Scope{}), "needs an algorithm")
	want(t, "no burst", History{}.CheckLimit(Limit{Count: 1, Period: ms}, Scope{}), "needs a burst")
	want(t, "all jitter", History{}.CheckLimit(log, Scope{Jitter: time.Second}), "nothing to judge")
}

func TestTokenBucketAgreesWithTryingEverySpan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	verdicts := map[bool]int{}
	for range 2000 {
		var h History
		now, over := 0, false
		for j := range 12 {
			now += random.IntN(70)
			send(&h, "t", at(now), 1+random.Int64N(3))
			for i, units := j, int64(0); i >= 0; i-- {
				units += h.Published[i].Cost
				over = over || units > 6+int64(at(now).Sub(h.Requests[i].At)/(20*ms))
			}
		}
		verdicts[over]++
		if err := h.CheckLimit(Limit{Count: 50, Period: time.Second, Burst: 6}, Scope{}); (err != nil) != over {
			t.Fatalf("over is %v, but got %v for %+v", over, err, h)
		}
	}
	if min(verdicts[true], verdicts[false]) < 200 {
		t.Errorf("one-sided sample: %v", verdicts)
	}
}

func TestScope(t *testing.T) {
	var h History
	send(&h, "b", at(5000), 1)
	send(&h, "a", at(0), 1)
	send(&h, "b", at(0), 1)
	h.Requests = append(h.Requests, Request{At: at(5001), Tenant: "b", ID: "0"})
	limit := Limit{Count: 1, Period: time.Second, Burst: 1}
	want(t, "a refused request", h.CheckLimit(limit, Scope{}), `tenant "b"`)
	want(t, "another tenant", h.CheckLimit(limit, Scope{Tenants: []string{"a"}}), "")
	want(t, "before", h.CheckLimit(limit, Scope{To: at(5001)}), "")
	want(t, "after", h.CheckLimit(limit, Scope{From: at(5001)}), "")
	want(t, "together", h.CheckLimit(limit, Scope{To: at(1), Together: true}), Everyone)
}

func TestSettledUse(t *testing.T) {
	for algorithm := range SlidingWindow + 1 {
		// 9 units may follow 1 within 100 ms, and may not follow 10.
		limit := Limit{Algorithm: algorithm, Count: 10, Period: time.Second, Burst: 10}
		budget := limit
		budget.Delivered = true
		for name, c := range map[string]struct {
			estimate string
			first    Request
			limit    Limit
			lag      time.Duration
			over     bool
		}{
			"as estimated":       {"10", Request{Accepted: true}, limit, 0, true},
			"never sent":         {"10", Request{Free: true}, limit, 0, false},
			"refused":            {"10", Request{}, limit, 0, true},
			"refused, of budget": {"10", Request{}, budget, 0, false},
			"taken, of budget":   {"10", Request{Accepted: true}, budget, 0, true},
			"cheaper":            {"10", Request{Settled: true, Cost: 1}, limit, 0, false},
			"dearer, in flight":  {"1", Request{Settled: true, Cost: 10, Took: 100 * ms}, limit, 0, false},
			"dearer, and known":  {"1", Request{Settled: true, Cost: 10, Took: 99 * ms}, limit, 0, true},
			"dearer, not yet":    {"1", Request{Settled: true, Cost: 10, Took: 99 * ms}, limit, ms, false},
		} {
			h := timeline("0x" + c.estimate + " 100x9")
			c.first.At, c.first.Tenant, c.first.ID = at(0), "t", "0"
			h.Requests[0] = c.first
			if err := h.CheckLimit(c.limit, Scope{Lag: c.lag}); (err != nil) != c.over {
				t.Errorf("algorithm %d, %s: got %v", algorithm, name, err)
			}
		}
	}
}

func TestClasses(t *testing.T) {
	h := timeline("1 0 0")
	h.Published[0].Class, h.Published[1].Class = "campaign", "otp"
	limit := Limit{Count: 1, Period: time.Second, Burst: 1}
	want(t, "all", h.CheckLimit(limit, Scope{}), "2 units")
	want(t, "one", h.CheckLimit(limit, Scope{Classes: []string{"otp"}}), "")
	want(t, "two", h.CheckLimit(limit, Scope{Classes: []string{"otp", ""}}), "2 units")
	want(t, "passing another class", h.CheckOrder(Strict, 0), "")
	h.Published[0].Class = "otp"
	want(t, "passing its own", h.CheckOrder(Strict, 0), "overtook")
}

func TestConcurrency(t *testing.T) {
	h := timeline("0 5 10 15")
	for i := range h.Requests {
		h.Requests[i].Took = 10 * ms
	}
	want(t, "one starts as another ends", h.CheckConcurrency(2, Scope{}), "")
	want(t, "too many", h.CheckConcurrency(1, Scope{}), "2 requests in flight")
	h.Requests[0].Took += ms
	want(t, "a slow one", h.CheckConcurrency(2, Scope{}), "3 requests in flight")
	want(t, "within the jitter", h.CheckConcurrency(2, Scope{Jitter: ms}), "")
	send(&h, "other", at(10), 1)
	want(t, "each", h.CheckConcurrency(3, Scope{}), "")
	want(t, "together", h.CheckConcurrency(3, Scope{Together: true}), Everyone)
}

func TestUse(t *testing.T) {
	h := timeline("0 500 1000 1500 2000")
	span := Scope{From: at(0), To: at(2000)}
	perSecond := func(a Algorithm, count int64) Limit {
		return Limit{Algorithm: a, Count: count, Period: time.Second, Burst: 1}
	}
	want(t, "all", h.CheckUse(perSecond(TokenBucket, 2), span, 1), "")
	want(t, "half", h.CheckUse(perSecond(TokenBucket, 4), span, 0.98), "used 50.0%")
	want(t, "sliding", h.CheckUse(perSecond(SlidingWindow, 3), span, 1), "")
	want(t, "fixed", h.CheckUse(perSecond(FixedWindow, 3), span, 1), "used 66.7%")
	want(t, "open span", h.CheckUse(perSecond(TokenBucket, 2), Scope{}, 1), "both ends")
	want(t, "short span", h.CheckUse(perSecond(SlidingLog, 2), Scope{From: at(0), To: at(999)}, 1), "nothing is due")
	want(t, "nobody", History{}.CheckUse(perSecond(TokenBucket, 2), span, 1), "no tenant")
	h.Published = append(h.Published, Message{Tenant: "starved"})
	want(t, "starved", h.CheckUse(perSecond(TokenBucket, 2), span, 0.5), `"starved" used 0.0%`)
}

var abcd = []Message{{ID: "a", OrderKey: "x"}, {ID: "b", OrderKey: "y"}, {ID: "c", OrderKey: "x"}, {ID: "d", Partition: 1}}

func TestOrder(t *testing.T) {
	for _, c := range []struct {
		requests string
		order    Order
		jitter   time.Duration
		finding  string
	}{
		{"d a b c", Strict, 0, ""},
		{"a b a b c", Strict, 0, ""},
		{"a! c", Strict, 0, ""},
		{"a c b", FirstAttempts, 0, `"c" of tenant "" overtook "b"`},
		{"a c b", FirstAttempts, ms, ""},
		{"c a b", FirstAttempts, ms, `overtook "b"`},
		{"a! b a", FirstAttempts, 0, ""},
		{"a! b a", Strict, 0, `overtook "a"`},
		{"a! b a c", PerKey, 0, ""},
		{"a! b c a", PerKey, 0, `"c" of tenant "" overtook "a"`},
	} {
		want(t, c.requests, story(abcd, c.requests).CheckOrder(c.order, c.jitter), c.finding)
	}
	h := story(abcd, "b a")
	h.Requests[1].At = h.Requests[0].At
	want(t, "one instant", h.CheckOrder(FirstAttempts, 0), "overtook")
}

func TestLoss(t *testing.T) {
	want(t, "all", story(abcd, "a b! b c d d!").CheckLoss(), "")
	want(t, "stray", story(abcd, "a b c d e").CheckLoss(), `"e" of tenant "" reached the sink but was never published`)
	want(t, "ambiguous", story([]Message{{ID: "a"}, {ID: "a"}}, "a").CheckLoss(), "published twice")
	h := story(abcd, "a b! c")
	want(t, "refused", h.CheckLoss(), `"b" of tenant "" was neither`)
	h.Dead = []Ref{{ID: "b"}}
	want(t, "never sent", h.CheckLoss(), "1 of 4 messages are missing")
	h.Dropped = 1
	want(t, "dropped", h.CheckLoss(), "")
	h.Requests[0].Tenant = "other"
	want(t, "wrong tenant", h.CheckLoss(), "never published")
	want(t, "many", History{Published: timeline(strings.Repeat("0 ", 30)).Published}.CheckLoss(), "and 21 more")
}

func TestDuplicates(t *testing.T) {
	want(t, "retry", story(abcd, "a! a b").CheckDuplicates(0), "")
	want(t, "allowed", story(abcd, "a a b").CheckDuplicates(1), "")
	want(t, "too many", story(abcd, "a a b a!").CheckDuplicates(1), "2 duplicates, of at most 1")
	for key, finding := range map[string]string{"": "has no", "new": "changed its"} {
		h := story(abcd, "a! a")
		h.Requests[1].Key = key
		want(t, "key "+key, h.CheckDuplicates(9), finding)
	}
	h := story(abcd, "a b")
	h.Requests[1].Key = "a"
	want(t, "shared key", h.CheckDuplicates(9), "shares")
}
