package memstore_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) func(store.Formats) store.Store {
		s := memstore.New()
		return func(formats store.Formats) store.Store { return s.As(formats) }
	})
}

func TestClockOffsetStepsTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		storetest.Join(t, s, time.Minute)
		for offset, live := range map[time.Duration]bool{-time.Hour: true, 0: true, time.Minute: false} {
			s.SetClockOffset(offset)
			v, err := s.View(t.Context())
			if err != nil || !v.Now.Equal(time.Now().Add(offset)) || v.Workers[0].Live(v.Now) != live {
				t.Errorf("at offset %v: %+v, %v", offset, v, err)
			}
		}
	})
}

func TestOldOrdersAndFreedBlobsAreForgotten(t *testing.T) {
	s, ctx, id := memstore.New(), t.Context(), message.ID{1}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(s.PutBlob(ctx, id, []byte("first")))
	storetest.Join(t, s, time.Minute, 0).Store(time.Now(), store.ShardCommit{FreeBlobs: []message.ID{id}})
	_, err := s.PlaceOrder(ctx, store.Order{Kind: store.Purge, Tenant: "acme"})
	must(err)

	s.SetClockOffset(8 * 24 * time.Hour)
	must(s.Prune(ctx, store.Retention{}))
	must(s.PutBlob(ctx, id, []byte("second")))
	if data, err := s.Blob(ctx, id); string(data) != "second" {
		t.Errorf("blob is %q, %v", data, err)
	}
	if orders, err := s.Orders(ctx); err != nil || len(orders) > 0 {
		t.Errorf("orders are %v, %v", orders, err)
	}
}
