package cli

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
)

func runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run a worker",
		Long: `Run a worker, set up by its WEIR_* environment variables. Workers with the same
environment share the work.

On SIGINT or SIGTERM it finishes the sends in flight and hands its shards over.
A second signal, half a second or more later, ends it at once,
which the pool treats as a crash.`,
		Example: `  WEIR_DATABASE_URL=postgres://localhost/app WEIR_NATS_STREAM=EVENTS \
  WEIR_DEFAULT_LIMIT=100/s WEIR_SINK=http://localhost:9000/hook weir run`,
		Args: arguments(0, 0),
		RunE: runWorker,
	}
}

// runWorker logs a fatal error in the chosen format. A mistake in the settings comes before there is one.
func runWorker(cmd *cobra.Command, _ []string) error {
	s, err := settings.Load(settings.Worker)
	if err != nil {
		return err
	}
	log := s.Logger(cmd.ErrOrStderr())
	if err := consumer.Run(cmd.Context(), func(p *wiring.Parts) { p.Settings, p.Log = s, log }); err != nil {
		log.Error("the worker cannot go on", "error", err)
		return errLogged
	}
	return nil
}
