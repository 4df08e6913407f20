package policy

import (
	"testing"

	"github.com/weir/weir/throttle"
)

func TestWhatTheFirstReleaseReads(t *testing.T) {
	for _, text := range []string{
		"unlimited", "1/s", "20/s burst=50 messages", "30/10s leaky", "500/min log requests + 2000/h sliding", "10000/day fixed",
		"1/week fixed", "5/30d fixed", "3/1500ms", "3/1.0005s",
	} {
		limits, err := throttle.Parse(text)
		if err != nil || rule(Tenant, "a", Settings{Limit: &limits}).BeyondFirstRelease() {
			t.Errorf("%s is beyond it, or %v", text, err)
		}
	}
	for _, text := range []string{"1000/month", "1000/month fixed", "50000/day fixed delivered", "5/s messages delivered"} {
		if firstLimit.MatchString(text) {
			t.Errorf("%s passes for one of its limits", text)
		}
	}
	unknown := Settings{Limit: &throttle.Limits{(*perSecond(1).Limit)[0], {Count: 1, Period: 1e9, Algorithm: 99}}}
	for _, r := range []Rule{
		rule(PausePattern, "*:sms", Settings{}), rule(Pause, "a", Settings{}).until(1),
		rule(Cap, "", unknown), rule(Plan, "p", Settings{TTLSeconds: new(int64(0))}),
	} {
		if !r.BeyondFirstRelease() {
			t.Errorf("%+v is within it", r)
		}
	}
}
