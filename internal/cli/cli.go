// Package cli is the weir command.
//
// A command is a function that returns a *cobra.Command, named in newRoot. One that manages a
// pool wraps its body in operate, and prints through the call that it is given.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/version"
)

// errLogged fails a command that has already said why.
var errLogged = errors.New("see the log")

// Main runs one command and returns the exit code. When ctx ends, the command stops cleanly.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // cobra reads nil as os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		if errors.Is(err, errLogged) {
			return 1
		}
		for line := range strings.Lines("weir: " + err.Error()) {
			fmt.Fprintln(stderr, escape(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
		}
		return 1
	}
	return 0
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "weir",
		Short: "Throttle a message queue per tenant",
		Long: `Weir is a pool of workers between a queue (NATS JetStream or Kafka) and something
that must not be overloaded. It delivers each tenant's messages in order, within its limit.

Commands that manage a pool (WEIR_POOL) work on Postgres if WEIR_DATABASE_URL is set,
else through a worker's API at WEIR_ADMIN_URL, with WEIR_ADMIN_TOKEN or WEIR_VIEWER_TOKEN.`,
		Example: `  weir limit set --default 100/s
  weir run
  weir tenant list --waiting`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().Bool("json", false, "print JSON, for scripts")
	root.Flags().Bool("version", false, "print the version")
	root.SetVersionTemplate("weir {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(
		runCommand(),
		demoCommand(),
		topCommand(),
		migrateCommand(),
		versionCommand(),
		limitCommand(),
		planCommand(),
		tenantCommand(),
		dlqCommand(),
		poolCommand(),
		simulateCommand(),
		doctorCommand(),
	)
	return root
}

// group returns a command that only holds others. A mistyped one fails, where cobra would print help and succeed.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: noUnknownCommand, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

func noUnknownCommand(cmd *cobra.Command, args []string) error {
	err := cobra.NoArgs(cmd, args)
	if err == nil {
		return nil
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("%w: did you mean %s?", err, strings.Join(near, " or "))
	}
	return err
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nusage: %s\nSee `%s --help`", err, cmd.UseLine(), cmd.CommandPath())
}

// arguments accepts from least to most arguments, and shows the usage otherwise.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, errors.New("an argument is missing"))
		case len(args) > most:
			return usageError(cmd, fmt.Errorf("unexpected argument %q: quote a name that holds spaces", args[most]))
		}
		return nil
	}
}
