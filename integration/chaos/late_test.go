package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/checker"
)

// A freeze seldom catches a request on its way, so storms alone would not show that the allowance is narrow.
func TestOnlyTheRequestThatAFrozenWorkerHadBegunMayLandLate(t *testing.T) {
	at := func(second int64, id string) checker.Request {
		return checker.Request{At: time.Unix(second, 0), Tenant: "acme", ID: id, Accepted: true}
	}
	f := freeze{[]string{"acme"}, time.Unix(10, 0), time.Unix(20, 0)}
	takenOver := []checker.Request{at(9, "1"), at(14, "1"), at(15, "2"), at(16, "3")}
	for name, c := range map[string]struct{ after, kept []checker.Request }{
		"the next message": {[]checker.Request{at(20, "2")}, nil},
		"it twice":         {[]checker.Request{at(20, "2"), at(21, "2")}, []checker.Request{at(21, "2")}},
		"it while frozen":  {[]checker.Request{at(19, "2")}, []checker.Request{at(19, "2")}},
		"other messages":   {[]checker.Request{at(20, "1"), at(21, "3")}, []checker.Request{at(20, "1"), at(21, "3")}},
	} {
		if got := f.withoutLate(slices.Concat(takenOver, c.after)); !slices.Equal(got, slices.Concat(takenOver, c.kept)) {
			t.Errorf("%s: kept %v", name, got)
		}
	}
}
