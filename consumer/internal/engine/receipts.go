package engine

import (
	"strconv"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/internal/message/receipt"
)

// One write takes up to this much.
const writeReceipts, writeReceiptBytes = 4096, 4 << 20

// receipts are those that have yet to be stored. A shard's changes are committed only after the
// receipts that were made before them, so a crash repeats a call rather than lose its answer.
type receipts struct {
	// waiting are in no write yet. bytes is their size, and that of the write under way.
	waiting []receipt.Receipt
	bytes   int64
	// They are numbered from 1. All up to stored are stored.
	made, stored int64
	// failing says that the write under way has had to be repeated.
	busy, failing bool
}

func receiptSize(r *receipt.Receipt) int64 {
	return int64(len(r.Message.Body)+len(r.Answer.Body)+len(r.Error)) + fifo.Overhead
}

func (s *session) keepsReceipts() bool { return s.cfg.Receipts != nil }

// receiptsJammed reports whether sending has to wait for receipts.
func (s *session) receiptsJammed() bool {
	return s.receipts.failing || s.receipts.bytes > s.cfg.Buffer/8
}

// leaveReceipt is for a worker that keepsReceipts.
func (l *lane) leaveReceipt(r receipt.Receipt) {
	s, q := l.s, &l.s.receipts
	q.made++
	r.ID = r.Message.ID + "-" + strconv.FormatInt(int64(s.id), 10) + "-" + strconv.FormatInt(q.made, 10)
	size := receiptSize(&r)
	q.waiting, q.bytes, l.shard.saving.receipt = append(q.waiting, r), q.bytes+size, q.made
	s.buffer.Pin(size)
}

// leaveReceiptOf records how the call ended for its ith message.
func (l *lane) leaveReceiptOf(c *call, i int, out *errand.Outcome, r receipt.Receipt) {
	r.Message, r.StartedAt, r.Took = c.batch[i], c.at.Time(), out.Took
	if r.Outcome != receipt.Delivered {
		r.Cost, r.Error = r.Message.Cost, out.Err.Error()
	}
	if r.Outcome != receipt.Delivered || out.Err == nil {
		r.Answer = out.Answer
	}
	l.leaveReceipt(r)
}

func (s *session) startReceipts() {
	q := &s.receipts
	if q.busy || len(q.waiting) == 0 {
		return
	}
	n, bytes := 0, int64(0)
	for ; n < min(len(q.waiting), writeReceipts) && bytes < writeReceiptBytes; n++ {
		bytes += receiptSize(&q.waiting[n])
	}
	batch := q.waiting[:n:n]
	if q.busy, q.waiting = true, q.waiting[n:]; len(q.waiting) == 0 {
		q.waiting = nil
	}
	s.io.WriteReceipts(batch, func(stored bool) {
		if q.failing = !stored; stored {
			q.busy, q.stored, q.bytes = false, q.stored+int64(n), q.bytes-bytes
			s.buffer.Pin(-bytes)
		}
	})
}
