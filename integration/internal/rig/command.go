package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strconv"

	"github.com/weir/weir/internal/operate/admin"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Try runs a command to its end, in the pool's environment with env added, whatever its exit code.
func (p *Pool) Try(env []string, args ...string) Result {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), Patience())
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, p.Binary, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = slices.Concat(p.Env, env), &stdout, &stderr, dieWithTest()
	var exit *exec.ExitError
	if err := cmd.Run(); ctx.Err() != nil || err != nil && !errors.As(err, &exit) {
		p.t.Fatalf("weir %q did not end by itself: %v\n%s", args, err, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs a command that must succeed, and returns its standard output.
func (p *Pool) Run(args ...string) string {
	p.t.Helper()
	result := p.Try(nil, args...)
	if result.Code != 0 {
		p.t.Fatalf("weir %q exited with %d: %s", args, result.Code, result.Stderr)
	}
	return result.Stdout
}

// JSON runs a command with --json, and decodes what it prints.
func JSON[T any](p *Pool, args ...string) (value T) {
	p.t.Helper()
	out := p.Run(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		p.t.Fatalf("weir %q: %v in %s", args, err, out)
	}
	return value
}

// Tenant is `weir tenant show`.
func (p *Pool) Tenant(name string) admin.Tenant {
	p.t.Helper()
	return JSON[admin.Tenant](p, "tenant", "show", "--", name)
}

func (p *Pool) idOf(letter admin.DeadLetter) string {
	p.t.Helper()
	type header struct {
		Name  string
		Value struct{ Text string }
	}
	shown := JSON[struct{ Message struct{ Headers []header } }](p, "dlq", "show", strconv.FormatInt(letter.ID, 10))
	for _, h := range shown.Message.Headers {
		if h.Name == IDHeader {
			return h.Value.Text
		}
	}
	return ""
}
