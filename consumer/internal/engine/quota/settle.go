package quota

import "time"

// Ending is how a send ended, as far as limits care.
type Ending uint8

// The endings. A send whose end is unknown is not settled, and stays spent.
const (
	Unsent    Ending = iota // no byte was written, or the sink skipped it: every limit gets it back
	Refused                 // refused, failed or timed out: only a budget gets it back
	Delivered               // every limit is corrected to the real cost
)

// Settlement closes the account of messages that were reserved together.
type Settlement struct {
	Ending   Ending
	SentAt   time.Time
	Reserved Amount
	// Cost is what Delivered messages really cost.
	Cost int64
}

// Settle corrects what Spend charged.
func (a *Account) Settle(time.Time, Settlement) {}

// Settle corrects what Take charged.
func (s *Share) Settle(time.Time, Settlement) {}
