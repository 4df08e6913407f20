package index

import (
	"cmp"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// Listed is a message to show: in memory, or else at its entry.
type Listed struct {
	Entry
	Message *message.Message
}

// Preview is a copy of the front of a lane, which stays as it is while the lane goes on.
type Preview struct {
	// Known are the messages that the lane has at hand, in no order.
	Known []Listed
	// Gap says that the runs after the one that starts at After are needed as well.
	Gap   bool
	After int64
	// Done has the finished entries of those runs, by their first seq.
	Done map[int64]bitset.Set
}

// List returns the first count messages, given the first runs of the gap.
func (p Preview) List(gap []store.Run, count int) []Listed {
	list := slices.Clone(p.Known)
	for _, row := range gap {
		done := p.Done[row.First]
		for i, e := range Entries(row.Entries) {
			if !done.Has(i) {
				list = append(list, Listed{Entry: e})
			}
		}
	}
	slices.SortFunc(list, func(a, b Listed) int { return cmp.Compare(a.Seq, b.Seq) })
	return list[:min(len(list), count)]
}
