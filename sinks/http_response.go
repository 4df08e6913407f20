package sinks

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/extract"
)

const (
	maxResponseBytes = 64 << 10
	// statusOverloaded is what some LLM providers answer in place of 503.
	statusOverloaded = 529
)

// judge reads the answer, and returns the outcome of the send.
func (h *HTTP) judge(req *http.Request, resp *http.Response, view *extract.View, answer *delivery.Answer) error {
	body, whole, readErr := readBody(resp, max(h.rules.bodyBytes, h.keepBody))
	answer.Status = resp.StatusCode
	if h.keepBody > 0 {
		answer.Body, answer.Cut = bytes.Clone(body[:min(len(body), h.keepBody)]), !whole || len(body) > h.keepBody
	}
	outcome, note := h.rules.outcomeOf(view, resp, body, readErr)
	ruled := outcome != ""
	if outcome == extract.Delivered || !ruled && resp.StatusCode/100 == 2 {
		if h.rules.settle.Given() && (whole || !h.rules.settle.ReadsAnswerBody()) {
			answer.Cost, answer.Settled = h.rules.settle.Cost(view)
		}
		return nil
	}
	answer.Wait = statedWait(resp.Header, time.Now())
	if !ruled {
		if outcome = byStatus(answer); h.webhooks {
			outcome = asWebhook(outcome, answer)
		}
	}
	err := refusal(req, resp.StatusCode, note, body)
	switch outcome {
	case extract.Busy:
		return &BusyError{Err: err, RetryAfter: answer.Wait}
	case extract.Reject:
		answer.Presumed = !ruled
		return rejected(err)
	}
	return err
}

// byStatus is what a refusal means where no rule says.
func byStatus(answer *delivery.Answer) (outcome string) {
	switch answer.Status {
	case http.StatusForbidden:
		if answer.Wait > 0 {
			return extract.Busy
		}
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, statusOverloaded:
		return extract.Busy
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType,
		http.StatusUnprocessableEntity:
		return extract.Reject
	}
	return extract.Retry
}

// asWebhook follows the Standard Webhooks specification, in which no status gives a message up.
// A receiver with an outdated secret answers 400 to every one.
func asWebhook(outcome string, answer *delivery.Answer) string {
	switch answer.Gone = answer.Status == http.StatusGone; {
	case answer.Gone, answer.Status == http.StatusGatewayTimeout:
		return extract.Busy
	case outcome == extract.Reject:
		return extract.Retry
	}
	return outcome
}

// readBody reads the start of the body. Reading all of it also frees the connection for reuse.
func readBody(resp *http.Response, most int) (body []byte, whole bool, err error) {
	// After 101 the body is the bare connection, and reading it would ignore the context.
	if resp.StatusCode == http.StatusSwitchingProtocols || resp.Body == http.NoBody {
		return nil, true, nil
	}
	body, err = io.ReadAll(io.LimitReader(resp.Body, int64(most)+1))
	return body[:min(len(body), most)], err == nil && len(body) <= most, err
}

func refusal(req *http.Request, status int, note string, body []byte) error {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
	if note != "" {
		text += " (" + note + ")"
	} else if status/100 == 3 {
		text += " (redirects are not followed)"
	}
	if excerpt := sanitise(string(body[:min(len(body), maxResponseBytes)]), req); excerpt != "" {
		text += ": " + excerpt
	}
	return errors.New(text)
}
