package cli

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/consumer"
)

func runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run a worker",
		Long: `Run a worker, set up by its WEIR_* environment variables. Workers with the same
environment share the work.

On SIGINT or SIGTERM it finishes the sends in flight and hands its shards over.
A second signal ends it at once, which the pool treats as a crash.`,
		Example: `  WEIR_DATABASE_URL=postgres://localhost/app WEIR_NATS_STREAM=EVENTS \
  WEIR_DEFAULT_LIMIT=100/s WEIR_SINK=http://localhost:9000/hook weir run`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return consumer.Run(cmd.Context()) },
	}
}
