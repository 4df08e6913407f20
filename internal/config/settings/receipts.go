package settings

import "strings"

const receiptForms = "nats:SUBJECT, kafka:TOPIC, postgres:TABLE or stdout"

// receipts needs the source and the sink to have been read.
func (r *reader) receipts(s *Settings) {
	body := get(r, &r.ReceiptBody)
	if !r.Receipts.given() {
		if r.ReceiptBody.given() {
			r.warnings = append(r.warnings, r.ReceiptBody.name+" is ignored, since "+r.Receipts.name+" is not set")
		}
		return
	}
	kind, target, _ := strings.Cut(r.Receipts.value, ":")
	kind, target = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(target)
	switch {
	case kind == "kafka" && strings.Contains(target, "{"):
		r.fail(&r.Receipts, "takes one topic, with no %s: a tenant without its topic would stop all sending", tenantSlot)
	case target != "" && kind == s.Sink.Kind && target == string(s.Sink.Target):
		r.fail(&r.Receipts, "equals %s, which would mix receipts with messages", r.Sink.name)
	}
	s.Receipts, s.Receipts.renewal = renewable(r, func(r *reader) Sink { return r.batchSink(s, &r.Receipts, receiptForms, kind, target) })
	s.ReceiptBody = int(body)
}
