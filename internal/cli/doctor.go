package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/cli/doctor"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/finding"
)

type diagnosis struct {
	Failures int               `json:"failures"`
	Warnings int               `json:"warnings"`
	Findings []finding.Finding `json:"findings"`
}

func doctorCommand() *cobra.Command {
	timeout, ownSink := 20*time.Second, false
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a worker's settings, servers and sink, and change nothing",
		Long: `Check the environment of a worker: settings, connections, permissions, versions, and
risks to retention and durability, each with its fix. It creates nothing and sends
no message. The exit code is 1 after a failure, and 0 after warnings alone.`,
		Example: "  weir doctor\n  weir doctor --json --timeout 5s",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			need := settings.Worker
			if ownSink {
				need = settings.OwnSink
			}
			findings, err := doctor.Run(cmd.Context(), need, min(timeout, time.Hour))
			if err != nil {
				return err
			}
			tally := map[finding.Status]int{}
			for _, f := range findings {
				tally[f.Status]++
			}
			o, d := outputOf(cmd), diagnosis{tally[finding.Failure], tally[finding.Warning], findings}
			if err := errors.Join(show(o, d, printDiagnosis), o.flush()); err != nil || d.Failures == 0 {
				return err
			}
			return fmt.Errorf("%s failed", count(d.Failures, "check"))
		},
	}
	cmd.Flags().Var(into("duration", &timeout, aboveZero(units.Duration)), "timeout", "how long all checks may take (default 20s)")
	cmd.Flags().BoolVar(&ownSink, "own-sink", false, "leave out WEIR_SINK, for a program that brings its own")
	return cmd
}

func printDiagnosis(o *output, d diagnosis) {
	for i, f := range d.Findings {
		if i == 0 || f.Part != d.Findings[i-1].Part {
			o.line("%s", f.Part)
		}
		o.wrapped(fmt.Sprintf("  %-8s %-19s", f.Status, f.Check), f.Detail)
		if f.Fix != "" {
			o.wrapped(fmt.Sprintf("%30s", "fix:"), f.Fix)
		}
	}
	o.line("")
	o.line("%s, %s", count(d.Failures, "failure"), count(d.Warnings, "warning"))
}

// wrapped prints text after head, and goes on below its own start to stay within 80 columns.
func (o *output) wrapped(head, text string) {
	line := head
	for word := range strings.FieldsSeq(text) {
		if len(line) > len(head) && utf8.RuneCountInString(line+word) >= 80 {
			o.line("%s", line)
			line = strings.Repeat(" ", len(head))
		}
		line += " " + word
	}
	o.line("%s", line)
}
