package leaky_test

import (
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/leaky"
)

func ExampleBucket() {
	bucket, err := leaky.New[string](1, time.Second, 3)
	if err != nil {
		log.Fatal(err)
	}
	for _, item := range []string{"a", "b", "c", "d"} {
		if !bucket.Push(item) {
			fmt.Println(item, "overflows")
		}
	}
	start := time.Now()
	for now := start; bucket.Len() > 0; now = now.Add(bucket.Wait(now)) { // a real program sleeps
		if item, ok := bucket.Pop(now); ok {
			fmt.Println(item, "leaves at", now.Sub(start).Round(time.Second))
		}
	}
	// Output:
	// d overflows
	// a leaves at 0s
	// b leaves at 1s
	// c leaves at 2s
}
