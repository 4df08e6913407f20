package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/config/units"
)

const maxFileBytes = 1 << 20

// Mistake is what is wrong with one variable. It never holds a secret's value.
type Mistake struct{ Variable, Cause string }

// Mistakes is the error of Load.
type Mistakes []Mistake

func (m Mistakes) Error() string {
	var b strings.Builder
	b.WriteString("wrong settings:")
	for _, one := range m {
		fmt.Fprintf(&b, "\n  %s %s", one.Variable, one.Cause)
	}
	return b.String()
}

// reader converts variables and collects their mistakes. A wrong value reads as the default.
type reader struct {
	environment
	// ignoring is set while reading variables that the caller does not need.
	ignoring bool
	mistakes Mistakes
	warnings []string
}

// fail keeps only a variable's first mistake, since any other follows from it.
func (r *reader) fail(v *variable, format string, args ...any) {
	if !r.ignoring && !slices.ContainsFunc(r.mistakes, func(m Mistake) bool { return m.Variable == v.name }) {
		r.mistakes = append(r.mistakes, Mistake{v.name, fmt.Sprintf(format, args...)})
	}
}

// reject is fail with the value, unless it is or may hold a secret.
func (r *reader) reject(v *variable, cause string) {
	if v.secret || strings.Contains(v.text, "@") {
		r.fail(v, "%s", cause)
		return
	}
	r.fail(v, "(%.60q) %s", v.text, cause)
}

func (r *reader) warn(v *variable, text string) {
	if !r.ignoring {
		r.warnings = append(r.warnings, v.name+" "+text)
	}
}

func (v *variable) given() bool { return v.text != "" || v.file != "" }

func (r *reader) text(v *variable) string {
	switch {
	case v.file == "":
		return cmp.Or(v.text, v.fallback)
	case v.text != "":
		r.fail(v, "and %s_FILE are both set: keep one", v.name)
		return v.fallback
	}
	content, err := readFile(v.file)
	if err != nil {
		r.fail(v, "cannot be read from the file in %s_FILE: %v", v.name, err)
	}
	return cmp.Or(content, v.fallback)
}

// current returns the value, as its file has it now.
func (v *variable) current() (string, error) {
	if v.file == "" {
		return v.text, nil
	}
	content, err := readFile(v.file)
	if err != nil {
		return "", fmt.Errorf("read the file in %s_FILE: %w", v.name, err)
	}
	return content, nil
}

func (r *reader) required(v *variable, what string) string {
	text := r.text(v)
	if text == "" {
		r.fail(v, "is required: %s", what)
	}
	return text
}

// readFile drops final line ends. Its errors leave out the path, which may be a misplaced secret.
func readFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	content := strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	switch {
	case err != nil:
		return "", withoutPath(err)
	case len(data) > maxFileBytes:
		return "", errors.New("it is larger than 1 MiB")
	case content == "":
		return "", errors.New("it is empty")
	}
	return content, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// choice returns one of the options, whatever the case, and with _ or a space for -.
func (r *reader) choice(v *variable, options ...string) string {
	word := strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(r.text(v)))
	if word != "" && !slices.Contains(options, word) {
		r.reject(v, "is not one of "+strings.Join(options, ", "))
		return v.fallback
	}
	return word
}

func ranged[T ~int64](r *reader, v *variable, parse func(string) (T, error), format func(T) string, low, high T) T {
	n, err := parse(r.text(v))
	if err == nil && (n < low || n > high) {
		err = fmt.Errorf("is not from %s to %s", format(low), format(high))
	}
	if err != nil {
		r.reject(v, err.Error())
		n, _ = parse(v.fallback) // zero where there is no default
	}
	return n
}

func (r *reader) integer(v *variable, low, high int64) int {
	return int(ranged(r, v, units.Int, func(n int64) string { return fmt.Sprint(n) }, low, high))
}

func (r *reader) size(v *variable, low, high int64) int64 {
	return ranged(r, v, units.Bytes, func(n int64) string { return humanize.IBytes(uint64(n)) }, low, high)
}

func (r *reader) duration(v *variable, low, high time.Duration) time.Duration {
	return ranged(r, v, units.Duration, units.FormatDuration, low, high)
}

// retention is zero for ever.
func (r *reader) retention(v *variable) time.Duration {
	switch strings.ToLower(r.text(v)) {
	case "forever", "for ever", "unlimited", "0":
		return 0
	}
	return r.duration(v, time.Second, 3650*24*time.Hour)
}

// list splits at commas, semicolons and spaces, and drops repeats.
func (r *reader) list(v *variable) []string {
	return splitList(r.text(v), func(c rune) bool { return c == ',' || c == ';' || unicode.IsSpace(c) })
}

func splitList(text string, isSeparator func(rune) bool) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(text, isSeparator) {
		if item = unquote(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

func isCommaOrNewline(c rune) bool { return c == ',' || c == '\n' }
