package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weir/weir/internal/cli/rulefile"
	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
)

// parsedFlag is a flag with its own parser, whose errors read well after "the value".
type parsedFlag struct {
	kind string
	set  func(text string) error
}

func (f parsedFlag) String() string { return "" }
func (f parsedFlag) Type() string   { return f.kind }

func (f parsedFlag) Set(text string) error {
	if err := f.set(text); err != nil {
		return fmt.Errorf("the value %w", err)
	}
	return nil
}

func into[T any](kind string, target *T, parse func(string) (T, error)) parsedFlag {
	return parsedFlag{kind, func(text string) (err error) {
		*target, err = parse(text)
		return err
	}}
}

// optional leaves target nil unless the flag is given.
func optional[T any](kind string, target **T, parse func(string) (T, error)) parsedFlag {
	return into(kind, target, func(text string) (*T, error) {
		v, err := parse(text)
		return &v, err
	})
}

// parseUpTo returns a parser of the numbers from 1 to most.
func parseUpTo(most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := rulefile.ParseInt(text)
		if err == nil && (n < 1 || n > most) {
			err = fmt.Errorf("is not from 1 to %d", most)
		}
		return n, err
	}
}

// parseText refuses the empty text, which an unset shell variable gives and which would widen a filter.
func parseText(text string) (string, error) {
	if text == "" {
		return "", errors.New("is empty")
	}
	return text, nil
}

// parseTime reads a time, in UTC unless it names a zone, or a duration back from now.
func parseTime(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	stamp := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, stamp); err == nil && t.Year() >= 1970 {
			return t, nil
		}
	}
	if d, err := units.Duration(strings.TrimSuffix(text, "ago")); err == nil {
		return time.Now().Add(-d), nil
	}
	return time.Time{}, errors.New("is neither a time such as 2026-01-31T09:30:00Z or 2026-01-31, nor an age such as 2h")
}

func addSpanFlags(cmd *cobra.Command, since, until *time.Time) {
	cmd.Flags().Var(into("time", since, parseTime), "since", "from this time (UTC unless it names a zone), or this long ago, such as 2h")
	cmd.Flags().Var(into("time", until, parseTime), "until", "before this time, or this long ago")
}

func addLimitFlag(cmd *cobra.Command, limit *int) {
	cmd.Flags().Var(into("int", limit, parseUpTo(admin.MaxLimit)), "limit", fmt.Sprintf("show at most this many (default %d)", admin.DefaultLimit))
}

func addPageFlags(cmd *cobra.Command, page *admin.Page) {
	addLimitFlag(cmd, &page.Limit)
	cmd.Flags().IntVar(&page.Offset, "offset", 0, "skip this many")
}

// oneTenant accepts a tenant's name and nothing else.
func oneTenant(cmd *cobra.Command, args []string) error {
	if err := arguments(1, 1)(cmd, args); err != nil {
		return err
	}
	return message.CheckTenant(args[0])
}

// open opens a file, or standard input for "-".
func (c *call) open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(c.cmd.InOrStdin()), nil
	}
	return os.Open(path)
}

func addYesFlag(cmd *cobra.Command) { cmd.Flags().BoolP("yes", "y", false, "do not ask") }

// confirm returns nil if --yes was given, or someone at a terminal agrees to the action.
func (c *call) confirm(action string) error {
	if c.confirmed() {
		return nil
	}
	terminal, ok := c.cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(terminal.Fd())) {
		return fmt.Errorf("this would %s: add --yes to go on", action)
	}
	fmt.Fprintf(c.stderr, "This will %s. Go on? [y/N] ", escape(action))
	answer := make(chan string, 1)
	go func() { // a read cannot be interrupted; it ends with the process
		text, _ := bufio.NewReader(terminal).ReadString('\n')
		answer <- text
	}()
	select {
	case text := <-answer:
		if yes, _ := units.Bool(text); yes {
			return nil
		}
	case <-c.ctx.Done():
	}
	return cmp.Or(c.ctx.Err(), errors.New("not confirmed; nothing was changed"))
}

// confirmed reports whether --yes was given.
func (c *call) confirmed() bool {
	yes, _ := c.cmd.Flags().GetBool("yes")
	return yes
}
