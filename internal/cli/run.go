package cli

import (
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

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
which the pool treats as a crash. SIGHUP does no harm, and is not needed:
secrets and certificates in files are read again when they change.`,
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
	defer outliveHangUps(log)()
	defer boundHeapGrowth()()
	if err := consumer.Run(cmd.Context(), func(p *wiring.Parts) { p.Settings, p.Log = s, log }); err != nil {
		log.Error("the worker cannot go on", "error", err)
		return errLogged
	}
	return nil
}

// outliveHangUps is for tools that send SIGHUP once they have renewed a file.
func outliveHangUps(log *slog.Logger) (stop func()) {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	var listening sync.WaitGroup
	listening.Go(func() {
		for range hangUps {
			log.Info("carrying on after SIGHUP: secrets and certificates in files are read again as they change")
		}
	})
	return func() {
		signal.Stop(hangUps)
		close(hangUps)
		listening.Wait()
	}
}
