package settings

import (
	"errors"

	"github.com/weir/weir/internal/message/extract"
)

// rules checks each variable alone, so that a mistake gets its name.
func (r *reader) rules(source string, worker bool) extract.Rules {
	parse := func(texts [6]string) (extract.Rules, error) {
		rules, err := extract.Parse(texts[0], texts[1], texts[2], texts[3])
		if err == nil {
			rules, err = rules.WithID(texts[4])
		}
		if err != nil {
			return rules, err
		}
		return rules.WithClass(texts[5])
	}
	var texts [6]string
	for i, v := range []*text{&r.TenantFrom, &r.TenantFallback, &r.CostFrom, &r.OrderBy, &r.IDFrom, &r.ClassFrom} {
		var alone [6]string
		alone[i] = r.text(v)
		rules, err := parse(alone)
		if err == nil {
			err = fitsSource(rules, source)
		}
		if err == nil {
			texts[i] = alone[i]
		} else if worker || v == &r.TenantFrom {
			r.fail(v, "is wrong: %v", err)
		}
	}
	rules, _ := parse(texts) // each was checked above
	return rules
}

// sinkRule returns the text of a rule for the HTTP sink, if it is right.
func (r *reader) sinkRule(v *text, source string, parse func(string) (extract.Rule, error)) string {
	text := r.text(v)
	rule, err := parse(text)
	if err == nil {
		err = fitsSource(&rule, source)
	}
	if err != nil {
		r.fail(v, "is wrong: %v", err)
		return ""
	}
	return text
}

type reading interface {
	ReadsSubject() bool
	ReadsKey() bool
}

func fitsSource(rule reading, source string) error {
	switch {
	case source == "kafka" && rule.ReadsSubject():
		return errors.New("messages on Kafka have no subject")
	case source == "nats" && rule.ReadsKey():
		return errors.New("messages on NATS have no key")
	}
	return nil
}

// warnOfHTTPOnly keeps an operator from counting on a variable that does nothing.
func (r *reader) warnOfHTTPOnly(sink Sink, need Need) {
	if sink.Kind == "http" || sink.Kind == "" && need == Worker {
		return
	}
	for _, v := range []field{&r.SinkMethodFrom, &r.SinkPathFrom, &r.SinkOutcome, &r.SettleFrom, &r.SinkAllowNets, &r.SinkPassHeaders} {
		if v := v.describe(); v.given() {
			r.warnings = append(r.warnings, v.name+" is ignored, since it is for an HTTP sink in WEIR_SINK")
		}
	}
}
