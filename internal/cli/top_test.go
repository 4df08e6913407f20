package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// steadyPool receives 100 messages a second and delivers 40, and does not answer in its fourth second.
type steadyPool struct {
	admin.Operator
	start time.Time
}

func (p steadyPool) Overview(context.Context) (admin.Overview, error) {
	seconds := int64(time.Since(p.start).Seconds())
	if seconds == 3 {
		return admin.Overview{}, errors.New("connection refused")
	}
	return admin.Overview{
		Now: time.Now(), Totals: store.Counters{Received: 100 * seconds, Delivered: 40 * seconds},
		Verdict: admin.Verdict{Findings: []admin.Finding{{Level: admin.Trouble, Text: "w1: sink: down"}}},
	}, nil
}

func (steadyPool) ListTenants(context.Context, admin.TenantQuery) (admin.TenantPage, error) {
	return admin.TenantPage{Tenants: []admin.Tenant{{Tenant: "a\x1b[2J\nb"}}, Total: 3}, nil
}

func TestTopFollowsThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text bytes.Buffer
		cmd := new(cobra.Command)
		cmd.SetOut(&text)
		ctx, cancel := context.WithTimeout(t.Context(), 4500*time.Millisecond)
		defer cancel()
		c := &call{output: &output{stdout: bufio.NewWriter(&text)}, ctx: ctx, cmd: cmd, op: steadyPool{start: time.Now()}}
		if err := (&top{interval: time.Second}).run(c); err != nil {
			t.Fatal(err)
		}
		for part, want := range map[string]int{
			"100/s in, 40/s out": 3, "connection refused": 1, "PROBLEM:  w1: sink: down": 4, `a\x1b[2J\nb`: 4, "and 2 more": 4, "\x1b": 0,
		} {
			if got := strings.Count(text.String(), part); got != want {
				t.Errorf("%q appears %d times, want %d, in:\n%s", part, got, want, &text)
			}
		}
	})
}

func TestATerminalFrameReplacesTheLast(t *testing.T) {
	sizeless, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer sizeless.Close()
	s := &screen{terminal: sizeless}
	first, second := s.replace("a\nb\nc\n"), s.replace("d\n")
	if strings.Contains(first, "A") || second != "\r\x1b[3A\x1b[?7ld\x1b[K\n\x1b[J\x1b[?7h" {
		t.Errorf("drew %q and then %q", first, second)
	}
}
