package settings

import (
	"fmt"
	"strings"
	"testing"
)

func TestABadExpressionIsNamedWithItsColumn(t *testing.T) {
	_, err := load(t, Worker, onNATS+`WEIR_TENANT_FROM=cel:json.a + jsno.b`)
	if want := "WEIR_TENANT_FROM is wrong: column 10 of the expression: undeclared reference to 'jsno'"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAPoolsExpressionMayBeRespeltButNotChanged(t *testing.T) {
	stored := loaded(t, Worker, onNATS+`WEIR_TENANT_FROM=cel:json.a+"x"`).Definition()
	for rule, same := range map[string]bool{`CEL: (json.a + 'x')`: true, `cel:json.a+"X"`: false, `json:a`: false} {
		if differences := loaded(t, Worker, onNATS+"WEIR_TENANT_FROM="+rule).Differences(stored); (differences == nil) != same {
			t.Errorf("%s: %q", rule, differences)
		}
	}
}

func TestRulesForHTTPWarnBesideAnotherSink(t *testing.T) {
	const settle = "WEIR_SETTLE_FROM=json:usage.total"
	if s := loaded(t, Worker, onNATS+settle); s.Warnings != nil || s.Sink.SettleFrom != "json:usage.total" {
		t.Errorf("%q, %q", s.Warnings, s.Sink.SettleFrom)
	}
	for need, entries := range map[Need]string{Worker: onKafka, OwnSink: onNATS} {
		if got := fmt.Sprint(loaded(t, need, entries+settle).Warnings); !strings.Contains(got, "WEIR_SETTLE_FROM is ignored") {
			t.Errorf("warnings: %s", got)
		}
	}
}
