package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/cli/rulefile"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
)

// shownChanges is how many changes `limit apply` lists once they are made. A dry run lists all.
const shownChanges = 50

func limitApplyCommand() *cobra.Command {
	var req admin.ApplyRules
	var format string
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Store the rules in a CSV, YAML or JSON file, all or none",
		Long: `Store a file's rules in one transaction. Each row replaces the whole rule of that name,
except that stored secrets are kept. With --merge, so are the fields that the file has no
column for. The least a CSV needs is the columns tenant and limit;
` + "`weir limit export`" + ` shows the rest. The file - is standard input.`,
		Example: "  weir limit apply limits.csv --dry-run\n  weir limit apply limits.yaml --prune",
		Args:    arguments(1, 1),
		RunE: operate(func(c *call) error {
			file, err := readRules(c, c.args[0], format)
			if err != nil {
				return err
			}
			req.Rules, req.Lines = make([]admin.Rule, len(file.Rules)), file.Lines
			for i, r := range file.Rules {
				req.Rules[i] = admin.RuleOf(r)
			}
			if req.Merge && file.Table {
				req.Unset = file.Fields
			}
			applied, err := c.op.ApplyRules(c.ctx, req)
			if err != nil {
				return err
			}
			for _, note := range applied.Notes {
				c.note("warning: %s", note)
			}
			defer warnErased(c, applied, file.Fields)
			return show(c.output, applied, printApplied)
		}),
	}
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "show the changes without making them")
	cmd.Flags().BoolVar(&req.Merge, "merge", false, "touch only the fields that the file has a column for")
	addConditionFlag(cmd, &req.Condition)
	cmd.Flags().BoolVar(&req.Prune, "prune", false, "delete the lasting rules that the file lacks")
	cmd.Flags().StringVar(&format, "format", "", "csv, yaml or json, if the file's name does not tell")
	return cmd
}

func readRules(c *call, path, formatName string) (read rulefile.File, err error) {
	if path == "-" && formatName == "" {
		return read, errors.New("give the --format of standard input: csv, yaml or json")
	}
	format, err := rulefile.FormatOf(cmp.Or(formatName, path))
	if err != nil {
		return read, err
	}
	file, err := c.open(path)
	if err != nil {
		return read, err
	}
	defer file.Close()
	if read, err = rulefile.Read(file, format, time.Now().Truncate(time.Second)); err != nil {
		return read, fmt.Errorf("%s: %w", path, err)
	}
	return read, nil
}

// warnErased names the fields that rules lose because the file has no column for them.
func warnErased(c *call, a admin.Applied, inFile []string) {
	rules := map[string]int{}
	for _, change := range a.Changes {
		for _, field := range change.Erased() {
			rules[field]++
		}
	}
	var lost []string
	for _, field := range slices.Sorted(maps.Keys(rules)) {
		if !slices.Contains(inFile, field) {
			lost = append(lost, field+" from "+count(rules[field], "rule"))
		}
	}
	switch {
	case len(lost) == 0:
	case a.DryRun:
		c.note("warning: this would erase %s; --merge keeps what the file has no column for", strings.Join(lost, ", "))
	default:
		c.note("warning: this erased %s; `weir limit undo` brings that back, and --merge keeps what the file has no column for", strings.Join(lost, ", "))
	}
}

func printApplied(o *output, a admin.Applied) {
	marks := map[string]int{}
	for i, c := range a.Changes {
		mark, text := difference(c)
		marks[mark]++
		if a.DryRun || i < shownChanges {
			o.line("%s %s: %s", mark, changedRule(c), text)
		} else if i == shownChanges {
			o.line("… and %s more", number(len(a.Changes)-i))
		}
	}
	o.line("%s added, %s changed, %s deleted, %s unchanged.%s", number(marks["+"]), number(marks["~"]), number(marks["-"]),
		number(a.Unchanged), when(a.DryRun, " This was a dry run: nothing was stored."))
	if a.DryRun && len(a.Changes) > 0 && a.Version > 0 {
		o.line("With --if-version %d, applying is refused if any of these rules is edited meanwhile.", a.Version)
	}
}

func difference(c admin.Change) (mark, text string) {
	before, after := allFields(c.Before), allFields(c.After)
	switch {
	case c.Before == nil:
		return "+", after
	case c.After == nil:
		return "-", before
	case before == after:
		return "~", after + " (a secret or the expiry differs)"
	}
	return "~", before + " -> " + after
}

func limitExportCommand() *cobra.Command {
	var formatName string
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the rules as CSV, YAML or JSON",
		Long: `Write the rules in the form that ` + "`weir limit apply`" + ` reads, to a file or standard output.
Secrets are left out; applying the file to the same pool keeps them.`,
		Example: "  weir limit export limits.csv\n  weir limit export --format yaml",
		Args:    arguments(0, 1),
		RunE: operate(func(c *call) error {
			var path string
			if len(c.args) > 0 && c.args[0] != "-" {
				path = c.args[0]
			}
			exported, err := exportRules(c, cmp.Or(formatName, path, when(c.json, "json"), "csv"))
			if err != nil {
				return err
			}
			if path == "" {
				_, err := c.stdout.Write(exported)
				return err
			}
			if err := os.WriteFile(path, exported, 0o644); err != nil {
				return err
			}
			return c.done(fmt.Sprintf("Wrote %s.", path))
		}),
	}
	cmd.Flags().StringVar(&formatName, "format", "", "csv, yaml or json (default: by the file's name, else csv)")
	return cmd
}

func exportRules(c *call, formatName string) ([]byte, error) {
	format, err := rulefile.FormatOf(formatName)
	if err != nil {
		return nil, err
	}
	listed, err := c.op.ListRules(c.ctx, admin.RuleQuery{})
	if err != nil {
		return nil, err
	}
	rules := make([]policy.Rule, len(listed))
	for i, r := range listed {
		rules[i] = r.Stored()
	}
	var exported bytes.Buffer
	err = rulefile.Write(&exported, format, rules)
	return exported.Bytes(), err
}
