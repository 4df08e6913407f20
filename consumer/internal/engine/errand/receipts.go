package errand

import (
	"context"
	"time"

	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/wait"
)

// slowReceipts is how long a write of receipts may take before it counts as failing.
const slowReceipts = 2 * time.Second

// WriteReceipts repeats the write until all are stored, and then reports so. Before that it
// reports each time that it finds the write failing.
func (r *Runner) WriteReceipts(receipts []receipt.Receipt, report func(stored bool)) {
	r.running.Go(func() {
		for i := range receipts {
			if m := &receipts[i].Message; m.Attempt == 0 && m.ID != "" {
				r.cfg.Extract.Identify(m)
			}
		}
		for {
			var err error
			receipts, err = r.tryReceipts(receipts, report)
			r.report(r.ctx, "receipts", wrap("nothing is sent until they can be stored", err))
			if r.post(func() { report(err == nil) }); err == nil || !wait.For(r.ctx, RetryAfter) {
				return
			}
		}
	})
}

func (r *Runner) tryReceipts(receipts []receipt.Receipt, report func(stored bool)) (rest []receipt.Receipt, err error) {
	ctx, cancel := context.WithTimeout(r.ctx, Timeout)
	defer cancel()
	told := make(chan struct{})
	slow := time.AfterFunc(slowReceipts, func() {
		defer close(told)
		r.report(r.ctx, "receipts", wrap("nothing is sent until they can be stored", context.DeadlineExceeded))
		r.post(func() { report(false) })
	})
	if rest, err = r.cfg.Receipts.Write(ctx, receipts); !slow.Stop() {
		<-told // or it could come after the outcome
	}
	return rest, err
}
