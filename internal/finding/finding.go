// Package finding is the result of one check by `weir doctor`. It stands apart so that the
// adapters, which know what to check, can report without importing the doctor.
package finding

import "fmt"

// Status is how a check came out.
type Status string

// A Failure stops a worker or its messages. A Warning is a risk, or something that could not be seen.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failure Status = "failure"
)

// Finding never holds a secret. Fix is empty only if it is OK.
type Finding struct {
	Part   string `json:"part"`
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report receives findings as they are made, and sets their Part.
type Report func(Finding)

// OK reports a check that found nothing wrong.
func (r Report) OK(check, format string, args ...any) {
	r(Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)})
}

// Warn reports a risk.
func (r Report) Warn(check, detail, fix string) {
	r(Finding{Check: check, Status: Warning, Detail: detail, Fix: fix})
}

// Fail reports what stops a worker or its messages.
func (r Report) Fail(check, detail, fix string) {
	r(Finding{Check: check, Status: Failure, Detail: detail, Fix: fix})
}

// TryAgain is the fix for a check that could not be made.
const TryAgain = "mend the cause and run the doctor again"

// Failed reports err, if there is one, as a failure.
func (r Report) Failed(check string, err error, fix string) bool {
	if err != nil {
		r.Fail(check, err.Error(), fix)
	}
	return err != nil
}
