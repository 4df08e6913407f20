package cli

import (
	"errors"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/version"
)

func versionCommand() *cobra.Command {
	type build struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  weir version --json",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			o := outputOf(cmd)
			err := show(o, build{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}, func(o *output, b build) {
				o.line("weir %s (%s, %s)", b.Version, b.Go, b.Platform)
			})
			return errors.Join(err, o.flush())
		},
	}
}
