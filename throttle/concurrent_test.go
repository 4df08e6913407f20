package throttle_test

import (
	"math"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/throttle"
)

func bucket(t failer, now time.Time, text string) *throttle.Bucket {
	t.Helper()
	b, err := throttle.NewBucket(now, parse(t, text)[0])
	must(t, err)
	return b
}

func keyed[K comparable](t failer, text string, maxKeys int) *throttle.Keyed[K] {
	t.Helper()
	k, err := throttle.NewKeyed[K](parse(t, text), maxKeys)
	must(t, err)
	return k
}

// race calls take 1,000 times from each of 8 goroutines, and returns how many passed.
func race(take func(i int) time.Duration) int64 {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range 1000 {
				if take(i) == 0 {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return passed.Load()
}

func TestBucketUnderContention(t *testing.T) {
	b := bucket(t, start, "3000/s")
	want(t, "burst", race(func(int) time.Duration { return b.Take(start, 1) }), 3000)
	want(t, "earlier time", race(func(int) time.Duration { return b.Take(at(-time.Hour), 1) }), 0)
	want(t, "refill", race(func(int) time.Duration { return b.Take(at(sec/2), 1) }), 1500)
	want(t, "after a year", race(func(int) time.Duration { return b.Take(at(365*day), 1) }), 3000)
	want(t, "allocations", testing.AllocsPerRun(100, func() { b.Take(at(400*day), 1) }), 0)
}

func TestBucketDebt(t *testing.T) {
	b := bucket(t, start, "1/s burst=2")
	b.Take(start, 1)
	want(t, "wait for a full bucket", b.Take(start, 5), sec)
	want(t, "full", b.Take(at(sec), 5), 0)
	want(t, "debt", b.Take(at(sec), 1), 4*sec)
	want(t, "largest cost", b.Take(at(day), math.MaxInt64), 0)
	want(t, "still in debt", b.Take(at(1000*day), 1) > 1000*day, true)
}

func TestBucketRefusesWhatItCannotCount(t *testing.T) {
	for _, text := range []string{"1/s leaky", "2000000000/s", "1/day burst=4000"} {
		if _, err := throttle.NewBucket(start, parse(t, text)[0]); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestKeyedUnderContention(t *testing.T) {
	k := keyed[int](t, "30/s", 100)
	want(t, "passed", race(func(i int) time.Duration { return k.Take(start, i%10, 1) }), 300)
}

func TestKeyedWaitSpendsAndRemembersNothing(t *testing.T) {
	k := keyed[string](t, "1/min", 100)
	for range 3 {
		want(t, "wait", k.Wait(start, "a", 1), 0)
	}
	want(t, "keys", k.Len(), 0)
	k.Take(start, "a", 1)
	want(t, "wait after spending", k.Wait(start, "a", 1), time.Minute)
}

func TestKeyedEvictsOnlyRecoveredKeys(t *testing.T) {
	k := keyed[int](t, "1/s", 1_000_000)
	k.Take(start, -1, 1000)
	for i := range 10_000 {
		k.Take(at(time.Duration(i)*10*ms), i, 1)
	}
	if n := k.Len(); n < 101 || n > 300 {
		t.Errorf("%d keys remembered, of which 101 have yet to recover", n)
	}
	want(t, "the key in debt", k.Wait(at(100*sec), -1, 1), 900*sec)
	for range 300 {
		k.Wait(at(day), -2, 1)
	}
	want(t, "keys after a day", k.Len(), 0)
}

func TestFullKeyedSharesOneAllowance(t *testing.T) {
	k := keyed[int](t, "2/s", 10)
	passed := 0
	for i := range 1000 {
		if k.Take(start, i, 1) == 0 {
			passed++
		}
	}
	want(t, "passed", passed, 12)
	want(t, "keys", k.Len(), 10)
	want(t, "an unknown key", k.Wait(start, -1, 1), 500*ms)
	want(t, "a known key", k.Take(start, 0, 1), 0)
	want(t, "which kept its count", k.Take(start, 0, 1), 500*ms)
}

func TestMiddleware(t *testing.T) {
	var served atomic.Int64
	limit := keyed[string](t, "2/h log", 10).Middleware(throttle.ClientAddr)
	server := httptest.NewServer(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) })))
	defer server.Close()
	for _, status := range []int{200, 200, 429, 429} {
		resp, err := server.Client().Get(server.URL)
		must(t, err)
		must(t, resp.Body.Close())
		want(t, "status", resp.StatusCode, status)
		want(t, "has Retry-After", resp.Header.Get("Retry-After") != "", status == 429)
	}
	want(t, "served", served.Load(), 2)
}

func TestRetryAfterRoundsUp(t *testing.T) {
	for wait, header := range map[time.Duration]string{0: "1", 1: "1", sec: "1", sec + 1: "2", throttle.Never: "9223372037"} {
		w := httptest.NewRecorder()
		throttle.TooManyRequests(w, wait)
		want(t, wait.String(), w.Header().Get("Retry-After"), header)
	}
}

func TestClientAddr(t *testing.T) {
	for remote, key := range map[string]string{
		"192.0.2.1:80": "192.0.2.1", "[::ffff:192.0.2.1]:81": "192.0.2.1", "[2001:db8:0:1:2:3:4:5]:80": "2001:db8:0:1::/64",
		"[fe80::1%eth0]:80": "fe80::/64", "@": "@",
	} {
		want(t, remote, throttle.ClientAddr(&http.Request{RemoteAddr: remote}), key)
	}
}
