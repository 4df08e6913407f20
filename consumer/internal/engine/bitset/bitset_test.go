package bitset

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/weir/weir/internal/message/codec"
)

func TestASetIsASortedSliceAndComesBackTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b Set
		want := rapid.SliceOf(rapid.IntRange(0, 200)).Draw(t, "added")
		for _, i := range want {
			b.Add(i)
		}
		for _, i := range rapid.SliceOf(rapid.IntRange(0, 300)).Draw(t, "removed") {
			b.Remove(i)
			want = slices.DeleteFunc(want, func(j int) bool { return j == i })
		}
		want = slices.Compact(slices.Sorted(slices.Values(want)))
		w := codec.Writer{1}
		b.Write(&w)
		r := codec.Open(w, 1)
		for _, got := range []Set{b, Read(&r)} {
			if all := slices.Collect(got.All()); !slices.Equal(all, want) || got.Len() != len(want) || len(want) > 0 && got.Min() != want[0] || r.Close() != nil {
				t.Fatalf("got %v; want %v", all, want)
			}
		}
	})
}
