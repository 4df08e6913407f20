package compat

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/sinks"
)

func TestReceiptFields(t *testing.T) {
	var lines []string
	for _, outcome := range []receipt.Outcome{receipt.Delivered, receipt.Skipped, receipt.Dead, receipt.Dropped, receipt.Busy, receipt.Retry, receipt.Paused} {
		lines = append(lines, "outcome="+string(outcome))
	}
	for _, text := range []string{"text", "\xff"} {
		var out bytes.Buffer
		sample := receipt.Receipt{ID: "id", Message: filledWith(text), Answer: delivery.Answer{Body: []byte(text)}}
		_, err := receipt.SinkWriter{Sink: sinks.NewWriter(&out)}.Write(t.Context(), []receipt.Receipt{sample})
		ok(t, err)
		var line struct{ Body string }
		ok(t, json.Unmarshal(out.Bytes(), &line))
		lines = append(lines, keysOf(t, []byte(line.Body))...)
	}
	wantListed(t, "names/receipt", lines)
}
