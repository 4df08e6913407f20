package sinks

import "context"

// messageOverhead is more than any sink adds to a message in framing and headers of fixed size.
const messageOverhead = 256

// estimateSize is about the bytes that m takes at a sink. It only decides where batches are cut.
func estimateSize(m *Message) int {
	n := messageOverhead + len(m.IdempotencyKey) + len(m.Tenant) + len(m.Key) + len(m.Body)
	for _, h := range m.Headers {
		n += len(h.Name) + len(h.Value) + 8
	}
	return n
}

// leadingRun returns the longest start of batch that fits in maxBytes, and at least one message.
func leadingRun(batch []Message, maxBytes int) []Message {
	size := 0
	for i := range batch {
		if size += estimateSize(&batch[i]); size > maxBytes && i > 0 {
			return batch[:i]
		}
	}
	return batch
}

// sendRuns delivers batch in the runs that next cuts from its front, and stops at the first failure.
// send must store all of a run or none of it.
func sendRuns(batch []Message, next func(rest []Message) []Message, send func(run []Message) error) (int, error) {
	sent := 0
	for sent < len(batch) {
		n, err := bisect(next(batch[sent:]), send)
		if sent += n; err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// bisect sends a rejected run again in halves, to find the message at fault and deliver those before it.
// That repeats no delivery, since nothing of a rejected run is stored.
func bisect(run []Message, send func([]Message) error) (int, error) {
	err := send(run)
	if err == nil {
		return len(run), nil
	}
	if len(run) == 1 || !isRejected(err) {
		return 0, err
	}
	half := len(run) / 2
	if n, err := bisect(run[:half], send); err != nil {
		return n, err
	}
	n, err := bisect(run[half:], send)
	return half + n, err
}

func sendOne(ctx context.Context, s BatchSink, m Message) error {
	_, err := s.SendBatch(ctx, []Message{m})
	return err
}
