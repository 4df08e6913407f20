package admin

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/internal/message"
)

// Cause says why a request was refused.
type Cause int

// The causes. Any other error is a failure of the store.
const (
	Invalid    Cause = iota + 1 // the request is wrong in itself
	NotFound                    // what it names does not exist
	Conflict                    // the pool's state does not allow it
	Unanswered                  // no worker carried it out in time
)

// Error is a refusal, worded for the operator.
type Error struct {
	Cause   Cause
	Message string
}

func (e *Error) Error() string { return e.Message }

func (c Cause) errorf(format string, args ...any) error {
	return &Error{Cause: c, Message: fmt.Sprintf(format, args...)}
}

func checkTenant(name string) error {
	if err := message.CheckTenant(name); err != nil {
		return Invalid.errorf("%v", err)
	}
	return nil
}

func checkClass(name string) error {
	if err := message.CheckClass(name); err != nil {
		return Invalid.errorf("%v", err)
	}
	return nil
}

// checkSearch refuses text that a store cannot be asked for.
func checkSearch(what, text string) error {
	if len(text) > 1024 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return Invalid.errorf("%s must be UTF-8 text of at most 1,024 bytes, without NUL", what)
	}
	return nil
}

// asText makes foreign bytes fit for JSON.
func asText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
