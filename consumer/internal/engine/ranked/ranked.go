// Package ranked is a heap whose members know their place, so that they can be moved and removed.
package ranked

import "container/heap"

// Key orders by Major, and then by Minor.
type Key struct {
	Major float64
	Minor int64
}

func (k Key) Before(other Key) bool {
	return k.Major < other.Major || k.Major == other.Major && k.Minor < other.Minor
}

// Node is a member's place in at most one heap. It must not be copied while it is in one.
type Node[T any] struct {
	Value T
	key   Key
	// place is the node's index plus one, or 0.
	place int
}

func (n *Node[T]) InHeap() bool { return n.place > 0 }
func (n *Node[T]) Key() Key     { return n.key }

// Heap has the lowest key first. The zero value is empty.
type Heap[T any] struct{ nodes nodes[T] }

// First is nil if the heap is empty.
func (h *Heap[T]) First() *Node[T] {
	if len(h.nodes) == 0 {
		return nil
	}
	return h.nodes[0].node
}

// Put adds the node, or moves it to a new key.
func (h *Heap[T]) Put(n *Node[T], key Key) {
	if n.key = key; !n.InHeap() {
		h.nodes = append(h.nodes, entry[T]{node: n})
		n.place = len(h.nodes)
	}
	h.nodes[n.place-1].key = key
	heap.Fix(&h.nodes, n.place-1)
}

// Remove does nothing if the node is in no heap.
func (h *Heap[T]) Remove(n *Node[T]) {
	if n.InHeap() {
		heap.Remove(&h.nodes, n.place-1)
	}
}

// nodes is a heap.Interface.
type nodes[T any] []entry[T]

// entry has a copy of its node's key. Among many nodes, fetching each to compare it takes most of the time.
type entry[T any] struct {
	key  Key
	node *Node[T]
}

func (s *nodes[T]) Len() int           { return len(*s) }
func (s *nodes[T]) Less(i, j int) bool { return (*s)[i].key.Before((*s)[j].key) }

func (s *nodes[T]) Swap(i, j int) {
	a, b := (*s)[i], (*s)[j]
	(*s)[i], (*s)[j], a.node.place, b.node.place = b, a, j+1, i+1
}

func (s *nodes[T]) Push(x any) { *s = append(*s, x.(entry[T])) }

func (s *nodes[T]) Pop() any {
	last := len(*s) - 1
	n := (*s)[last].node
	(*s)[last], *s, n.place = entry[T]{}, (*s)[:last], 0
	return n
}
