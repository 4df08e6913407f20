package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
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

// reader turns variables into settings, and collects their mistakes.
type reader struct {
	*Variables
	// files holds each file as it was first read, since a pipe can be read only once.
	files map[string]string
	// used lists the files whose content went into the settings.
	used []string
	log  *atomic.Pointer[slog.Logger]
	// ignoring is set while reading variables that the caller does not need.
	ignoring bool
	mistakes Mistakes
	warnings []string
}

// fail keeps only a variable's first mistake, since any other follows from it.
func (r *reader) fail(f field, format string, args ...any) {
	name := f.describe().name
	if !r.ignoring && !slices.ContainsFunc(r.mistakes, func(m Mistake) bool { return m.Variable == name }) {
		r.mistakes = append(r.mistakes, Mistake{name, fmt.Sprintf(format, args...)})
	}
}

// reject is fail with the value.
func (r *reader) reject(f field, cause string) { r.fail(f, "%s", f.describe().quoted(cause)) }

// get returns a variable's value, and reports it if that could not be decoded.
func get[T any](r *reader, v *variable[T]) T {
	if v.err != nil {
		r.reject(v, v.err.Error())
	}
	return v.value
}

// text is get for a variable that may have a _FILE form.
func (r *reader) text(v *text) string {
	switch {
	case v.file == "":
		return get(r, v)
	case v.text != "":
		r.fail(v, "and %s_FILE are both set: keep one", v.name)
		return v.tags.Get("default")
	}
	return cmp.Or(r.file(v, v.file, "cannot be read from the file in "+v.name+"_FILE"), v.value)
}

func (r *reader) required(v *text, what string) string {
	text := r.text(v)
	if text == "" {
		r.fail(v, "is required: %s", what)
	}
	return text
}

func (r *reader) file(v *text, path, complaint string) string {
	if r.used = append(r.used, path); r.files[path] == "" {
		var err error
		if r.files[path], err = readFile(path); err != nil {
			r.fail(v, "%s: %v", complaint, err)
		}
	}
	return r.files[path]
}

// anyGiven reports whether a variable with that prefix is set.
func (r *reader) anyGiven(prefix string) bool {
	own := *r.Variables // fields writes to it
	return slices.ContainsFunc(own.fields(), func(f field) bool {
		return strings.HasPrefix(f.describe().name, prefix) && f.describe().given()
	})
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
