package ring

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestQueueMatchesASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q Queue[int]
	var model []int
	for i := range 50_000 {
		pushes := 4 + 2*(i/1000%2) // in ten: the queue grows and empties by turns
		if len(model) == 0 || random.IntN(10) < pushes {
			q.Push(i)
			model = append(model, i)
		} else if got := q.Pop(); got != model[0] {
			t.Fatalf("Pop = %d, want %d", got, model[0])
		} else {
			model = model[1:]
		}
		if q.Len() != len(model) {
			t.Fatalf("Len = %d, want %d", q.Len(), len(model))
		}
		if n := len(model); n > 0 && q.At(i%n) != model[i%n] {
			t.Fatalf("At(%d) = %d, want %d", i%n, q.At(i%n), model[i%n])
		}
	}
}

func TestQueueReleasesMemory(t *testing.T) {
	var q Queue[*int]
	first := new(int)
	q.Push(first)
	for range 1000 {
		q.Push(new(int))
	}
	if q.Pop(); slices.Contains(q.ring, first) {
		t.Error("a popped item is still referenced")
	}
	for q.Len() > 0 {
		q.Pop()
	}
	if len(q.ring) != 0 {
		t.Errorf("an empty queue keeps %d slots", len(q.ring))
	}
	if n := testing.AllocsPerRun(100, func() { q.Push(first); q.Pop() }); n != 0 {
		t.Errorf("hovering around empty allocates %v times a Push", n)
	}
}

func TestPopFromEmptyQueuePanics(t *testing.T) {
	var q Queue[int]
	q.Push(1)
	q.Pop()
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	q.Pop()
}
