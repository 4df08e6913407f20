package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/broker/kafkabroker"
	"github.com/weir/weir/internal/broker/natsbroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/extract"
)

const sampleSize, shownValues = 20, 3

var ruleVariables = map[string]string{
	"tenant": "WEIR_TENANT_FROM", "class": "WEIR_CLASS_FROM", "cost": "WEIR_COST_FROM", "order key": "WEIR_ORDER_BY", "id": "WEIR_ID_FROM",
}

// inspectSample shows what the rules find in real messages. A wrong rule would stop no worker.
func inspectSample(ctx context.Context, s *settings.Settings, mistakes settings.Mistakes, r finding.Report) {
	if wrong := wrongAmong(mistakes, "WEIR_TENANT_", "WEIR_CLASS_FROM", "WEIR_COST_FROM", "WEIR_ORDER_BY", "WEIR_ID_FROM"); len(wrong) > 0 {
		r.Warn("sample", "not taken", "correct "+strings.Join(wrong, ", "))
		return
	}
	var messages []message.Message
	var err error
	if s.Source == "kafka" {
		messages, err = kafkabroker.Sample(ctx, wiring.KafkaConfig(s, nil), sampleSize)
	} else {
		messages, err = natsbroker.Sample(ctx, wiring.NATSConfig(s, nil), sampleSize)
	}
	switch {
	case err != nil:
		r.Warn("sample", "the rules were not tried: "+err.Error(), "let this user get single messages from the source; workers do not need it")
	case len(messages) == 0:
		r.OK("sample", "the source has no message to try the rules on")
	default:
		tryRules(s.Extract, messages, r)
	}
}

func tryRules(rules extract.Rules, messages []message.Message, r finding.Report) {
	var byRule [][]extract.Reading
	for i := range messages {
		for n, reading := range rules.Explain(&messages[i]) {
			if i == 0 {
				byRule = append(byRule, nil)
			}
			byRule[n] = append(byRule[n], reading)
		}
	}
	for _, readings := range byRule {
		report(readings, r)
	}
}

// report sums up one rule's readings.
func report(readings []extract.Reading, r finding.Report) {
	var values []string
	var cause, classless error
	found := 0
	for _, reading := range readings {
		if errors.Is(reading.Err, extract.ErrNoClass) {
			classless = reading.Err
		} else if reading.Err != nil {
			cause = reading.Err
		} else if found++; !slices.Contains(values, reading.Value) {
			values = append(values, reading.Value)
		}
	}
	if found == 0 && cause == nil {
		cause = classless
	}
	of, variable := readings[0].Of, ruleVariables[readings[0].Of]
	check, detail := "sample "+of, fmt.Sprintf("found in %d of %d messages%s", found, len(readings), examples(values))
	isName := of == "tenant" || of == "class"
	anyValue := func(is func(string) bool) bool { return isName && slices.ContainsFunc(values, is) }
	switch {
	case cause != nil:
		r.Warn(check, detail+"; "+strings.Join(strings.Fields(cause.Error()), " "), "check "+variable+"; docs/expressions.md has rules for common shapes")
	case anyValue(isBinary):
		r.Warn(check, detail+"; that is not text", "if it is an integer, set "+variable+" to cel:bigEndian(key) or the like")
	case anyValue(isJSON):
		r.Warn(check, detail+"; that is still JSON", "set "+variable+" to cel:parseJSON(headers.tenant) or the like")
	case isName && len(values) >= sampleSize:
		r.Warn(check, detail+"; no two are the same", "unless there are that many, check that "+variable+" does not read an id of the message")
	case of == "id" && len(values) < found:
		r.Warn(check, detail+"; some are the same", "unless those messages are repeats, make "+variable+" read a unique id")
	default:
		r.OK(check, "%s", detail)
	}
}

func isBinary(value string) bool { return strings.ContainsFunc(value, unicode.IsControl) }
func isJSON(value string) bool   { return strings.ContainsAny(value[:1], `"{`) }

func examples(values []string) string {
	if len(values) == 0 {
		return ""
	}
	var shown []string
	for _, value := range values[:min(len(values), shownValues)] {
		shown = append(shown, fmt.Sprintf("%.40q", value))
	}
	if more := len(values) - shownValues; more > 0 {
		return fmt.Sprintf(": %s and %d more", strings.Join(shown, ", "), more)
	}
	return ": " + strings.Join(shown, ", ")
}
