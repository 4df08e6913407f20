package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// screen shows one frame after another: in place on a terminal, and else as plain blocks.
type screen struct {
	out io.Writer
	// terminal is nil unless frames are redrawn.
	terminal *os.File
	json     bool
	// drawn is how many lines the last frame has.
	drawn int
}

func screenOf(out io.Writer, asJSON bool) *screen {
	s := &screen{out: out, json: asJSON}
	if f, ok := out.(*os.File); ok && !asJSON && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		s.terminal = f
	}
	return s
}

// height is how many lines a frame may have, or 0 for any number.
func (s *screen) height() int {
	if s.terminal == nil {
		return 0
	}
	_, height, _ := term.GetSize(int(s.terminal.Fd())) // 0 if it is unknown
	return max(height-1, 0)
}

// follow shows a frame at once and then at each interval, until ctx ends or a frame fails.
func (s *screen) follow(ctx context.Context, interval time.Duration, frame func(*output) error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		var text bytes.Buffer
		o := &output{stdout: bufio.NewWriter(&text), stderr: &text, json: s.json}
		err := frame(o)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		_ = o.flush() // a buffer takes everything
		if _, err := io.WriteString(s.out, s.replace(text.String())); err != nil {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// replace returns what puts frame after the last one, or on a terminal over it. Lines above stay
// as they are, so they can be selected. Wrapping is off meanwhile, or lines could not be counted.
func (s *screen) replace(frame string) string {
	if s.terminal == nil {
		return frame + when(!s.json, "\n")
	}
	const wrapOff, wrapOn, eraseLine, eraseBelow = "\x1b[?7l", "\x1b[?7h", "\x1b[K", "\x1b[J"
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if height := s.height(); height > 0 {
		lines = lines[:min(len(lines), height)]
	}
	up := when(s.drawn > 0, fmt.Sprintf("\r\x1b[%dA", s.drawn))
	s.drawn = len(lines)
	return up + wrapOff + strings.Join(lines, eraseLine+"\n") + eraseLine + "\n" + eraseBelow + wrapOn
}
