package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func TestAProblemWithDeferringEndsWhenNothingIsLeftToDefer(t *testing.T) {
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		p.breakCalls("Delay.Append", errLost)
		p.send("acme", 50)
		time.Sleep(10 * time.Second)
		p.breakCalls("Delay.Append", nil)
		p.wantDelivered("acme", 50, 50)
		time.Sleep(30 * time.Second)
		want(p, "problems", fmt.Sprint(w.health.Problems()), "[]")
	})
}

func TestAProblemWithReadingEndsWithAPurge(t *testing.T) {
	story(t, "1/s", func(p *pool) {
		w := p.work(1)[0]
		p.send("acme", 50)
		time.Sleep(3 * time.Second)
		p.breakCalls("Delay.Read", errLost)
		time.Sleep(5 * time.Second)
		p.order(store.Order{Kind: store.Purge, Tenant: "acme"})
		p.breakCalls("Delay.Read", nil)
		time.Sleep(30 * time.Second)
		want(p, "problems", fmt.Sprint(w.health.Problems()), "[]")
	})
}

func TestAProblemWithTheCapEndsWithTheCap(t *testing.T) {
	story(t, "10/s", func(p *pool) {
		p.setCap("300/s")
		w := p.work(1)[0]
		p.breakCalls("UpdateCap", errLost)
		p.send("acme", 5)
		time.Sleep(2 * time.Second)
		p.edit(policy.Rule{Key: policy.Key{Kind: policy.Cap}, Deleted: true})
		time.Sleep(2 * time.Second)
		p.breakCalls("UpdateCap", nil)
		time.Sleep(30 * time.Second)
		p.wantDelivered("acme", 5, 5)
		want(p, "problems", fmt.Sprint(w.health.Problems()), "[]")
	})
}

func TestAWorkerWhoseAppendsHangIsNeverReady(t *testing.T) {
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		p.breakCalls("Inbox.Append", errHang)
		p.send("acme", 5)
		time.Sleep(20 * time.Second)
		healthy := 0
		for range 400 {
			time.Sleep(100 * time.Millisecond)
			if len(w.health.Problems()) == 0 {
				healthy++
			}
		}
		p.wantDelivered("acme", 0, 0)
		want(p, "healthy samples of 400", healthy, 0)
		p.breakCalls("Inbox.Append", nil)
	})
}
