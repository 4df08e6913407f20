package leaky

import (
	"testing"
	"time"
)

var start = time.Date(2030, 1, 7, 0, 0, 0, 0, time.UTC)

func newBucket(t *testing.T, perSecond int64, capacity int) *Bucket[int] {
	t.Helper()
	b, err := New[int](perSecond, time.Second, capacity)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestFastArrivalsLeaveInOrderAndEvenly(t *testing.T) {
	b := newBucket(t, 10, 200)
	arrived, left := 0, 0
	for elapsed := time.Duration(0); elapsed < 20*time.Second; elapsed += time.Millisecond {
		if arrived < 200 && elapsed%(50*time.Millisecond) == 0 && b.Push(arrived) {
			arrived++
		}
		if item, ok := b.Pop(start.Add(elapsed)); ok {
			due := max(0, time.Duration(left)*100*time.Millisecond-5*time.Millisecond)
			if item != left || elapsed != due {
				t.Fatalf("item %d left at %v, want item %d at %v", item, elapsed, left, due)
			}
			left++
		}
	}
	if left != 200 {
		t.Errorf("%d left in 20s", left)
	}
}

func TestIdlenessAndClockStepsEarnNothing(t *testing.T) {
	b := newBucket(t, 10, 10)
	b.Push(0)
	if _, ok := b.Pop(start); !ok {
		t.Fatal("the first item had to wait")
	}
	if _, ok := b.Pop(start.Add(time.Hour)); ok {
		t.Fatal("an empty bucket gave an item")
	}
	b.Push(1)
	b.Push(2)
	b.Pop(start.Add(time.Hour))
	for _, now := range []time.Time{start.Add(time.Hour), start, start.Add(time.Hour)} {
		if _, ok := b.Pop(now); ok || b.Wait(now) != 95*time.Millisecond {
			t.Errorf("at %v: left %v, wait %v", now, ok, b.Wait(now))
		}
	}
}

func TestNewRefusesBadArguments(t *testing.T) {
	for _, c := range [][3]int{{0, 1, 1}, {1, 0, 1}, {1, 1, 0}} {
		if _, err := New[int](int64(c[0]), time.Duration(c[1])*time.Second, c[2]); err == nil {
			t.Errorf("count, seconds and capacity %v were accepted", c)
		}
	}
}
