package message

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxClassBytes is the length of the longest class name.
const MaxClassBytes = 256

// CheckClass says why name cannot be a class's. The empty name is that of messages with no class.
func CheckClass(name string) error {
	switch {
	case len(name) > MaxClassBytes:
		return fmt.Errorf("class name has %d bytes, more than %d", len(name), MaxClassBytes)
	case strings.ContainsRune(name, 0):
		return errors.New("class name contains NUL")
	case !utf8.ValidString(name):
		return errors.New("class name is not UTF-8")
	}
	return nil
}
