package engine

import "container/heap"

// heapSlot names one of the two heaps that a lane can be in at a time.
type heapSlot int

const (
	readySlot heapSlot = iota // ordered by turn
	timerSlot                 // ordered by wakeAt
)

// laneHeap keeps each lane's index, plus one, in lane.heapIndex.
type laneHeap struct {
	slot  heapSlot
	lanes []*lane
}

func (h *laneHeap) first() *lane { return h.lanes[0] }

// put adds the lane, or moves it after its key has changed.
func (h *laneHeap) put(l *lane) {
	if i := l.heapIndex[h.slot]; i > 0 {
		heap.Fix(h, i-1)
	} else {
		heap.Push(h, l)
	}
}

func (h *laneHeap) remove(l *lane) {
	if i := l.heapIndex[h.slot]; i > 0 {
		heap.Remove(h, i-1)
	}
}

// The rest is heap.Interface.

func (h *laneHeap) Len() int { return len(h.lanes) }

func (h *laneHeap) Less(i, j int) bool {
	a, b := h.lanes[i], h.lanes[j]
	if h.slot == timerSlot {
		return a.wakeAt < b.wakeAt
	}
	return a.goesBefore(b)
}

func (h *laneHeap) Swap(i, j int) {
	h.lanes[i], h.lanes[j] = h.lanes[j], h.lanes[i]
	h.lanes[i].heapIndex[h.slot], h.lanes[j].heapIndex[h.slot] = i+1, j+1
}

func (h *laneHeap) Push(x any) {
	l := x.(*lane)
	h.lanes = append(h.lanes, l)
	l.heapIndex[h.slot] = len(h.lanes)
}

func (h *laneHeap) Pop() any {
	last := len(h.lanes) - 1
	l := h.lanes[last]
	h.lanes[last], h.lanes = nil, h.lanes[:last]
	l.heapIndex[h.slot] = 0
	return l
}
