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
)

const (
	maxResponseBytes = 64 << 10
	// statusOverloaded is what some LLM providers answer in place of 503.
	statusOverloaded = 529
)

// judge reads the answer, and returns the outcome of the send.
// Only the status decides, so a body that fails or never ends changes nothing.
func (h *HTTP) judge(req *http.Request, resp *http.Response, answer *delivery.Answer) error {
	body, whole, _ := readBody(resp, max(maxResponseBytes, h.keepBody))
	answer.Status = resp.StatusCode
	if h.keepBody > 0 {
		answer.Body, answer.Cut = bytes.Clone(body[:min(len(body), h.keepBody)]), !whole || len(body) > h.keepBody
	}
	if resp.StatusCode/100 == 2 {
		return nil
	}
	answer.Wait = statedWait(resp.Header, time.Now())
	err := refusal(req, resp.StatusCode, body)
	switch resp.StatusCode {
	case http.StatusForbidden:
		if answer.Wait > 0 {
			return &BusyError{Err: err, RetryAfter: answer.Wait}
		}
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, statusOverloaded:
		return &BusyError{Err: err, RetryAfter: answer.Wait}
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType,
		http.StatusUnprocessableEntity:
		answer.Presumed = true
		return rejected(err)
	}
	return err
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

func refusal(req *http.Request, status int, body []byte) error {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
	if status/100 == 3 {
		text += " (redirects are not followed)"
	}
	if excerpt := sanitise(string(body[:min(len(body), maxResponseBytes)]), req); excerpt != "" {
		text += ": " + excerpt
	}
	return errors.New(text)
}
