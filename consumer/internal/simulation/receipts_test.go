package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

func withReceipts(s *setup) { s.keepsReceipts = true }

// outcomes lists each message's stored receipts, in order.
func (p *pool) outcomes() map[int][]receipt.Outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	outcomes := map[int][]receipt.Outcome{}
	for _, r := range p.receipts {
		if r.Outcome != receipt.Paused {
			outcomes[idOf(r.Message.Body)] = append(outcomes[idOf(r.Message.Body)], r.Outcome)
		}
	}
	return outcomes
}

func TestEveryOutcomeLeavesAReceipt(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(1)})
		answers := []error{
			reply{nil, delivery.Answer{Status: 200, Body: []byte("done"), Cost: 7, Settled: true}},
			status(503, 0), errFailed, nil, errRejected, delivery.ErrSkip,
		}
		p.setAnswer(func(*sinks.Message) (time.Duration, error) {
			next := answers[0]
			answers = answers[1:]
			return 20 * time.Millisecond, next
		})
		p.work(1)
		p.send("acme", 4)
		time.Sleep(5 * time.Second)
		p.pause("acme", true)
		time.Sleep(time.Second)
		p.send("acme", 2)
		time.Sleep(5 * time.Second) // until they are in the delay log
		p.order(store.Order{Kind: store.Purge, Tenant: "acme"})
		want(p, "the outcomes", fmt.Sprint(p.outcomes()), "map[0:[delivered] 1:[busy retry delivered] 2:[dead] 3:[skipped] 4:[dropped] 5:[dropped]]")
		first := p.receipts[0]
		want(p, "the first receipt", fmt.Sprintf("%d %s %d %s", first.Answer.Status, first.Answer.Body, first.Cost, first.Took), "200 done 7 20ms")
		totals := p.totals()
		want(p, "delivered, dead, dropped and cost", [4]int64{totals.Delivered, totals.Dead, totals.Dropped, totals.Cost}, [4]int64{2, 1, 3, 8})
	}, withReceipts)
}

func TestPromiseWhileReceiptsCannotBeStoredNothingIsSentOrRepeated(t *testing.T) {
	t.Parallel()
	for fault, stopsIn := range map[error]time.Duration{errLost: 100 * time.Millisecond, errHang: 2100 * time.Millisecond} {
		t.Run(fault.Error(), func(t *testing.T) {
			story(t, "100/s", func(p *pool) {
				p.answerIn(50 * time.Millisecond)
				workers := p.work(2)
				tenants := names("t", 8)
				p.dump(1000, tenants...)
				time.Sleep(2 * time.Second)
				p.breakCalls("Receipts", fault)
				time.Sleep(stopsIn)
				want(p, "requests meanwhile", p.requestsDuring(time.Minute), 0)
				wantAtMost(p, "what counts as delivered", p.totals().Delivered, int64(len(p.outcomes())))
				for _, w := range workers {
					want(p, "whether a worker says why", strings.Contains(w.problems(), "receipts"), true)
				}
				p.breakCalls("Receipts", nil)
				time.Sleep(30 * time.Second)
				p.wantEachOnceInOrder()
				want(p, "receipts", len(p.receipts), 8000)
				want(p, "problems", workers[0].problems(), "")
			}, withReceipts)
		})
	}
}

func TestACrashRepeatsACallRatherThanLoseItsAnswer(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.answerIn(time.Second)
		w := p.work(1)[0]
		p.send("acme", 10)
		time.Sleep(500 * time.Millisecond)
		p.breakCalls("Receipts", errLost)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 10, 10)
		w.crash()
		p.breakCalls("Receipts", nil)
		p.startWorker()
		time.Sleep(20 * time.Second)
		p.wantDelivered("acme", 20, 20)
		want(p, "messages with a receipt", len(p.outcomes()), 10)
	}, withReceipts)
}

func TestACallThatIsCutOffLeavesAReceipt(t *testing.T) {
	t.Parallel()
	for name, successors := range map[string]int{"its own": 0, "lent": 1} {
		t.Run(name, func(t *testing.T) {
			story(t, "10/s", func(p *pool) {
				p.answerIn(20 * time.Second)
				w := p.work(1)[0]
				p.send("acme", 1)
				p.work(successors)
				p.setAnswer(accept)
				w.stop()
				p.work(1)
				want(p, "the receipts", fmt.Sprint(p.outcomes()), "map[0:[busy delivered]]")
				want(p, "the first one's error", p.receipts[0].Error, "the worker cut the call off")
			}, oneShard, withReceipts)
		})
	}
}

func TestAnEndpointThatIsGoneIsPaused(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setAnswer(failing(status(410, 0), all))
		p.work(1)
		p.send("acme", 50)
		time.Sleep(time.Second)
		want(p, "requests after the first ones", p.requestsDuring(time.Minute), 0)
		st := p.tenant("acme").Status
		want(p, "the status, and the cause", fmt.Sprint(st.LastStatus, st.WaitingOn), fmt.Sprint(410, store.WaitingOnPause))
		want(p, "receipts of the pause", len(p.pauses()), 1)
		p.setAnswer(accept)
		p.pause("acme", false)
		time.Sleep(2 * time.Second)
		p.wantDelivered("acme", 50, 50)
	}, withReceipts)
}
