package compat

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testkit/pgtest"
)

var update = flag.Bool("update", false, "add new names and missing samples to testdata")

const (
	root        = "../../.."
	howToUpdate = "run `go test ./internal/testkit/compat -update`"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	ok(t, err)
	return data
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	ok(t, os.MkdirAll(filepath.Dir(path), 0o755))
	ok(t, os.WriteFile(path, data, 0o644))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// wantListed compares today's lines with those of testdata/NAME.txt, in any order.
func wantListed(t *testing.T, name string, today []string) {
	t.Helper()
	if len(today) == 0 {
		t.Fatalf("found nothing to list in %s", name)
	}
	path := filepath.Join("testdata", name+".txt")
	var listed []string
	if exists(path) {
		listed = strings.Split(strings.TrimSpace(string(readFile(t, path))), "\n")
	}
	if gone := without(listed, today); len(gone) > 0 {
		t.Fatalf("these lines of %s are permanent, and were removed or changed:\n%s\nNew lines:\n%s",
			path, strings.Join(gone, "\n"), strings.Join(without(today, listed), "\n"))
	}
	switch added := without(today, listed); {
	case len(added) == 0:
	case *update:
		writeFile(t, path, []byte(strings.Join(without(today, nil), "\n")+"\n"))
	default:
		t.Errorf("these are new; if they are to be permanent, %s:\n%s", howToUpdate, strings.Join(added, "\n"))
	}
}

// without returns the lines that are not among others, sorted and once each.
func without(lines, others []string) []string {
	rest := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
	slices.Sort(rest)
	return slices.Compact(rest)
}
