package pace

import (
	"math"
	"math/big"
	"testing"
)

func TestMulDivMatchesBigIntegers(t *testing.T) {
	edges := []int64{0, 1, 2, 3, 1e9 + 7, MaxCount, MaxUnits, Longest, math.MaxInt64}
	for _, a := range edges {
		for _, b := range edges {
			for _, c := range edges[1:] {
				product := new(big.Int).Mul(big.NewInt(a), big.NewInt(b))
				q, rem := product.QuoRem(product, big.NewInt(c), new(big.Int))
				down, up := int64(Longest), int64(Longest)
				if q.Cmp(big.NewInt(Longest)) < 0 {
					down, up = q.Int64(), q.Int64()+int64(rem.Sign())
				}
				if gotDown, gotUp := MulDivDown(a, b, c), MulDivUp(a, b, c); gotDown != down || gotUp != up {
					t.Errorf("%d × %d / %d = %d down and %d up, want %d and %d", a, b, c, gotDown, gotUp, down, up)
				}
			}
		}
	}
}
