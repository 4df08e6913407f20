package dormant

import (
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

func TestAFilterMissesNoTenantAndForgetsEachInTime(t *testing.T) {
	const shards, tenants = 64, 1_000_000 / 64
	start := when.Of(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	end := func(i int) when.Instant { return start.Add(time.Duration(i+1) * 7 * time.Millisecond) }
	f, listed := New(shards), New(shards)
	for i := range tenants {
		if i%3 == 0 {
			f.Add(strconv.Itoa(i), end(i))
		} else {
			listed.Add(strconv.Itoa(i), end(i))
		}
	}
	f.Merge(listed)
	mistaken := 0
	for i := range tenants {
		if f.Tidy(end(i) - 1); !f.MayHave(strconv.Itoa(i), end(i)-1) {
			t.Fatalf("tenant %d is missed", i)
		}
		if f.MayHave("other "+strconv.Itoa(i), start) {
			mistaken++
		}
	}
	if mistaken > tenants/4 {
		t.Errorf("%d of %d other tenants are taken for dormant", mistaken, tenants)
	}
	after := end(tenants).Add(time.Second)
	if f.MayHave("0", after) || !f.Empty(after) {
		t.Error("it outlasts its last tenant")
	}
	if f.Tidy(after); f.until != nil {
		t.Error("it keeps its memory")
	}
}

func TestAFilterIsBounded(t *testing.T) {
	f := New(poolCells / 100)
	for i := range 10_000 {
		f.Add(strconv.Itoa(i), when.Never)
	}
	if len(f.until) > 100 || !f.MayHave("0", when.Of(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC))) {
		t.Errorf("it has %d cells, or has lost a tenant", len(f.until))
	}
}
