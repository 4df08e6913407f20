package sinks

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/weir/weir/internal/message/extract"
)

// maxRuledBytes is how much of an answer is read for a rule. A completion states its usage at its end.
const maxRuledBytes = 4 << 20

// httpRules are what the operator has the sink read from messages and answers.
type httpRules struct {
	method, path, outcome, settle extract.Rule
	// bodyBytes is how much of an answer they need.
	bodyBytes int
}

func parseHTTPRules(config HTTPConfig) (httpRules, error) {
	var errs []error
	read := func(field, text string, parse func(string) (extract.Rule, error)) extract.Rule {
		rule, err := parse(text)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", field, err))
		}
		return rule
	}
	r := httpRules{
		method: read("MethodFrom", config.MethodFrom, extract.ParseMethod), path: read("PathFrom", config.PathFrom, extract.ParsePath),
		outcome: read("Outcome", config.Outcome, extract.ParseOutcome), settle: read("SettleFrom", config.SettleFrom, extract.ParseSettle),
		bodyBytes: maxResponseBytes,
	}
	if r.outcome.ReadsAnswerBody() || r.settle.ReadsAnswerBody() {
		r.bodyBytes = maxRuledBytes
	}
	return r, errors.Join(errs...)
}

// direct sets the request's method and path. A missing path is an error, or a DELETE that was
// meant for one item would go to the URL of all.
func (r *httpRules) direct(req *http.Request, view *extract.View) error {
	method, err := r.method.Word(view)
	if err != nil {
		return fmt.Errorf("the message's method: %w", err)
	}
	if req.Method = cmp.Or(method, req.Method); !r.path.Given() {
		return nil
	}
	path, err := r.path.Text(view)
	if err == nil {
		err = descend(req.URL, path)
	}
	if err != nil {
		return fmt.Errorf("the message's path: %w", err)
	}
	return nil
}

// outcomeOf adds the answer to view. It returns the outcome that the rule gives, if any, and a note for the error.
func (r *httpRules) outcomeOf(view *extract.View, resp *http.Response, body []byte, readErr error) (outcome, note string) {
	if !r.outcome.Given() && !r.settle.Given() {
		return "", ""
	}
	headers := make([]Header, 0, len(resp.Header))
	for name, values := range resp.Header {
		headers = append(headers, Header{Name: name, Value: []byte(values[0])})
	}
	view.Answered(resp.StatusCode, headers, body)
	if readErr != nil && resp.StatusCode/100 == 2 && r.outcome.ReadsAnswerBody() {
		return extract.Retry, "its body broke off, so WEIR_SINK_OUTCOME cannot judge it"
	}
	if outcome, _ = r.outcome.Word(view); outcome == "" {
		return "", ""
	}
	return outcome, "WEIR_SINK_OUTCOME says " + outcome
}
