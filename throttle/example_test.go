package throttle_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/throttle"
)

func ExampleParse() {
	limits, err := throttle.Parse("500 requests per minute + 90k tokens per minute")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limits)
	_, err = throttle.Parse("1,000/s")
	fmt.Println(err)
	// Output:
	// 500/min messages + 90000/min
	// limit "1,000/s": a comma in a number is ambiguous: write 1000 or 1.5
}

func ExampleLimiter() {
	limiter, err := throttle.New(throttle.Limits{{Count: 2, Period: time.Second, Burst: 3}})
	if err != nil {
		log.Fatal(err)
	}
	now := time.Now()
	for range 4 {
		fmt.Println("wait", limiter.Take(now, 1))
	}
	fmt.Println("100 more take", limiter.Estimate(now, 100, 100))
	// Output:
	// wait 0s
	// wait 0s
	// wait 0s
	// wait 500ms
	// 100 more take 50s
}

func ExampleBucket() {
	now := time.Now()
	bucket, err := throttle.NewBucket(now, throttle.Limit{Count: 10, Period: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(bucket.Take(now, 8), bucket.Take(now, 8))
	// Output: 0s 600ms
}

func ExampleKeyed_Middleware() {
	perClient, err := throttle.NewKeyed[string](throttle.Limits{{Count: 1, Period: time.Minute}}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	handler := perClient.Middleware(throttle.ClientAddr)(hello)
	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 hello
	// 429 Too Many Requests
}
