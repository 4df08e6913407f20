// Package rig runs the built binary against real servers on loopback, and records what it delivers.
//
// A package that uses it calls Main from its TestMain. A test then reads:
//
//	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=20/s")
//	p.Start(3)
//	p.Dump("acme", 100)
//	p.AwaitDelivered()
//	rig.Check(t, p.History().CheckLoss())
//
// Everything ends with its test. Whatever can fail the test must run on the test's goroutine.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/pgtest"
)

// Main is the body of TestMain.
func Main(m *testing.M) {
	pgtest.Main(m)
	if built.dir != "" {
		os.RemoveAll(built.dir)
	}
}

// Full reports whether WEIR_TEST_FULL asks for the full sizes, which need an idle machine.
func Full() bool {
	full, _ := strconv.ParseBool(os.Getenv("WEIR_TEST_FULL"))
	return full
}

// Size chooses between the short and the full size of a test.
func Size[T any](short, full T) T {
	if Full() {
		return full
	}
	return short
}

// Patience bounds every wait for a condition.
func Patience() time.Duration { return Size(2*time.Minute, 10*time.Minute) }

var built struct {
	once sync.Once
	dir  string
	err  error
}

// Binary returns the path in WEIR_TEST_BINARY, or else builds the binary, once and without the race detector.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("WEIR_TEST_BINARY"); path != "" {
		return path
	}
	built.once.Do(func() {
		if built.dir, built.err = os.MkdirTemp("", "weir-rig-"); built.err != nil {
			return
		}
		build := exec.Command("go", "build", "-race=false", "-o", built.dir, "github.com/weir/weir/cmd/weir")
		if out, err := build.CombinedOutput(); err != nil {
			built.err = fmt.Errorf("%w\n%s", err, out)
		}
	})
	if built.err != nil {
		t.Fatalf("build weir: %v", built.err)
	}
	return filepath.Join(built.dir, "weir")
}

// Await polls until the condition returns nil, and fails the test with its last error after Patience.
func Await(t testing.TB, what string, condition func() error) {
	t.Helper()
	start := time.Now()
	for err := condition(); err != nil; err = condition() {
		waited := time.Since(start)
		if waited > Patience() {
			t.Fatalf("waited %v for %s: %v", Patience(), what, err)
		}
		time.Sleep(min(10*time.Millisecond+waited/5, 250*time.Millisecond))
	}
}

// Want returns nil if ok, and else the formatted error. It suits the conditions of Await and Check.
func Want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Check reports each error, and lets the test go on.
func Check(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Error(err)
		}
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tenants returns n names: prefix-0, prefix-1 and so on.
func Tenants(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + "-" + strconv.Itoa(i)
	}
	return names
}
