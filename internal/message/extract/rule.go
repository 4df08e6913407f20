package extract

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weir/weir/internal/message/expr"
)

// What an outcome rule can say of an answer.
const (
	Delivered = "delivered"
	Busy      = "busy"
	Retry     = "retry"
	Reject    = "reject"
)

// Rule finds one value for the HTTP sink. It is safe for concurrent use, and the zero value finds nothing.
type Rule struct {
	place place
	use   expr.Use
}

// ParseMethod reads a rule for a request's method.
func ParseMethod(text string) (Rule, error) {
	return parseMessageRule(text, expr.Use{Words: []string{"GET", "POST", "PUT", "PATCH", "DELETE"}})
}

// ParsePath reads a rule for a request's path.
func ParsePath(text string) (Rule, error) { return parseMessageRule(text, expr.Use{}) }

func parseMessageRule(text string, use expr.Use) (Rule, error) {
	p, err := parseOne(text, use, "header:NAME, subject:N, key, json:PATH and cel:EXPRESSION", inHeader, inSubject, inKey, inJSON, inExpression)
	return Rule{p, use}, err
}

// ParseOutcome reads a rule that judges an answer.
func ParseOutcome(text string) (Rule, error) {
	if text = strings.TrimSpace(text); text != "" && !isExpression(text) {
		return Rule{}, errors.New(`it needs cel: and an expression, as in cel:answer.json.ok ? "" : "retry"`)
	}
	use := expr.Use{Answer: true, Words: []string{Delivered, Busy, Retry, Reject}}
	p, err := parseOne(text, use, "", inExpression)
	return Rule{p, use}, err
}

// ParseSettle reads a rule for the cost that an answer states.
func ParseSettle(text string) (Rule, error) {
	use := expr.Use{Answer: true, Number: true}
	p, err := parseOne(text, use, "header:NAME, json:PATH and cel:EXPRESSION", inHeader, inJSON, inExpression)
	p.ofAnswer = true
	return Rule{p, use}, err
}

// parseOne reads a rule of one part, which is one of those kinds.
func parseOne(rule string, use expr.Use, forms string, kinds ...kind) (place, error) {
	if rule = strings.TrimSpace(rule); rule == "" {
		return place{}, nil
	}
	p, err := parsePlace(rule, use)
	if strings.Contains(rule, "+") && !isExpression(rule) || err == nil && !slices.Contains(kinds, p.kind) {
		return place{}, fmt.Errorf("%.60q is not one of %s", rule, forms)
	}
	return p, err
}

// Given reports whether there is a rule.
func (r *Rule) Given() bool { return r.place.kind != nowhere }

// ReadsSubject reports whether the rule needs a subject, which only NATS has.
func (r *Rule) ReadsSubject() bool { return r.place.reads(inSubject, "subject") }

// ReadsKey reports whether the rule needs a key, which only Kafka has.
func (r *Rule) ReadsKey() bool { return r.place.reads(inKey, "key") }

// ReadsAnswerBody reports whether the rule needs the body of the answer.
func (r *Rule) ReadsAnswerBody() bool {
	return r.use.Answer && (r.place.reads(inJSON, "answer.json") || r.place.reads(inJSON, "answer.body"))
}

// Text returns the value, or why it is missing. It shares the message's memory.
func (r *Rule) Text(v *View) (string, error) {
	text, why := r.place.find(v)
	if text == "" {
		return "", r.place.missing("nothing", why)
	}
	return text, nil
}

// Word returns the method or outcome, or "" if it is missing. Any other word is an error.
func (r *Rule) Word(v *View) (string, error) {
	text, _ := r.place.find(v)
	word, ok := r.use.Word(text)
	if !ok {
		return "", fmt.Errorf("%.40q is not one of %s", text, strings.Join(r.use.Words, ", "))
	}
	return word, nil
}

// Cost returns the cost that the answer states, if it can be read. It may be zero.
func (r *Rule) Cost(v *View) (cost int64, ok bool) {
	text, _ := r.place.find(v)
	n, ok := parseNumber(text)
	if !ok || n < 0 || n > MaxCost {
		return 0, false
	}
	return int64(math.Ceil(n)), true
}
