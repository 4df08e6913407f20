package errand

import (
	"context"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/store"
)

// lastHangs takes all messages of a call but its last.
type lastHangs struct{ delivery.BatchSink }

func (lastHangs) SendMixed(ctx context.Context, messages []delivery.Message, ended func(int, error)) {
	for i := range messages {
		if i == len(messages)-1 {
			<-ctx.Done()
		}
		ended(i, ctx.Err())
	}
}

// The buffer no longer counts a delivered message, so nothing else may hold it.
func TestAnUnansweredMessageKeepsNoOtherInMemory(t *testing.T) {
	clock := NewClock(1, store.View{Now: time.Now()}, time.Now(), nil)
	r := New(t.Context(), Config{Sink: lastHangs{}, Clock: clock, SinkTimeout: time.Hour})
	defer r.Close()
	r.SetTerm(lease.Term{Pool: when.Never, Wall: when.Never})
	sh, delivered := r.Shard(0), 0
	send := func() weak.Pointer[byte] {
		batch := []delivery.Message{{Body: make([]byte, 1<<10)}}
		sh.Send(batch, func(out *Outcome) { delivered += len(batch[:out.Delivered]) })
		return weak.Make(&batch[0].Body[0])
	}
	first, _, last := send(), send(), send()
	sh.Flush()
	for range 2 {
		(<-r.Events())()
	}
	runtime.GC()
	if delivered != 2 || first.Value() != nil || last.Value() == nil {
		t.Errorf("%d are delivered; the first is in memory: %t; the last: %t", delivered, first.Value() != nil, last.Value() != nil)
	}
}
