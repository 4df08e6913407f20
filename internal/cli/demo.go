package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/cli/demo"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/shell"
)

func demoCommand() *cobra.Command {
	duration, scenario := 10*time.Minute, demo.Flood
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See Weir at work, with nothing to set up",
		Long: `Run a NATS server, a worker and a receiver in this process, with one tenant that floods
and four that do not, and watch each tenant's rate, backlog and wait. --scenario shows another job.

It uses Postgres if WEIR_DATABASE_URL is set, in a pool of its own, and else memory. The dashboard
is at WEIR_HTTP_ADDR, else 127.0.0.1:8080 or a free port. It removes its pool and files at the end.`,
		Example: "  weir demo\n  weir demo --scenario webhooks --duration 30s",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runDemo(cmd, scenario, duration) },
	}
	cmd.Flags().Var(into("duration", &duration, units.Duration), "duration", "stop after this long; 0 runs until Ctrl-C (default 10m)")
	addScenarioFlag(cmd, &scenario)
	cmd.AddCommand(demoTrafficCommand(), demoEndpointCommand())
	return cmd
}

func addScenarioFlag(cmd *cobra.Command, scenario **demo.Scenario) {
	cmd.Flags().Var(into("name", scenario, demo.Named), "scenario", "one of "+demo.Names()+" (default flood)")
}

func runDemo(cmd *cobra.Command, scenario *demo.Scenario, duration time.Duration) error {
	// A closed pipe or terminal must not end the process before it has cleaned up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
	defer stop()

	o := outputOf(cmd)
	log := slog.New(slog.NewTextHandler(o.stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	var receiver *demo.Receiver
	err := demo.Run(ctx, scenario, log, func(ctx context.Context, d *demo.Demo) error {
		receiver = d.Receiver
		ctx, cancel := within(ctx, duration)
		defer cancel()
		if o.json {
			introduce(o.note, d, scenario)
			<-ctx.Done()
			return nil
		}
		introduce(o.line, d, scenario)
		if err := o.flush(); err != nil {
			return err
		}
		return watchDemo(ctx, screenOf(cmd.OutOrStdout(), false), d)
	})
	if err != nil || receiver == nil {
		return err
	}
	return errors.Join(show(o, receiver.Tallies(), printTallies), o.flush())
}

// within ends ctx after d, unless d is 0.
func within(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	if d == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, d)
}

func introduce(line func(string, ...any), d *demo.Demo, s *demo.Scenario) {
	for _, sentence := range s.Story {
		line("%s", d.Fill(sentence))
	}
	environment := "WEIR_ADMIN_URL=" + shell.Word(d.AdminURL)
	if d.InMemory {
		line("State is kept in memory, since WEIR_DATABASE_URL is not set.")
	} else {
		line("State is kept in Postgres, in pool %s, which is removed at the end.", d.Pool)
		// A shell that has WEIR_DATABASE_URL goes straight to Postgres, and must not edit the user's own pool.
		environment += " WEIR_POOL=" + d.Pool
	}
	line("")
	line("Dashboard:      %s/", d.AdminURL)
	line("Send your own:  curl -d %s %sme", shell.Word(s.Sample), d.PublishURL)
	line("            or  nats -s %s pub %s -H Tenant:me %s", d.NATSURL, demo.Subject, shell.Word(s.Sample))
	line("%-15s %s %s %s", s.Goal+":", environment, shell.Word(ownName()), d.Fill(s.Command))
	line("")
}

// ownName returns what runs this program from any directory.
func ownName() string {
	path, err := os.Executable()
	if onPath, _ := exec.LookPath("weir"); err != nil || onPath == path {
		return "weir"
	}
	return path
}

func watchDemo(ctx context.Context, s *screen, d *demo.Demo) error {
	interval := time.Second
	if s.terminal == nil {
		interval = 2 * time.Second
	}
	w := &watcher{op: d.Operator}
	return s.follow(ctx, interval, func(o *output) error {
		g, err := w.glance(ctx, admin.TenantQuery{Page: admin.Page{Limit: 10}})
		if err != nil {
			o.line("Cannot read the pool: %v", err)
			return nil
		}
		g.print(o, column{"LAST WAIT", func(t admin.Tenant) string {
			var waits []string
			for _, tally := range d.Receiver.TalliesOf(t.Tenant) {
				if tally.Timed > 0 {
					waits = append(waits, strings.TrimSpace(clip(tally.Class, 32)+" "+waited(tally, tally.LastWait)))
				}
			}
			return strings.Join(waits, ", ")
		}})
		if own, ok := d.Receiver.Own(); ok {
			o.line("")
			o.line("Your message arrived at %s, for %s: %s", own.At.Format(time.TimeOnly), clip(own.Tenant, 32), clip(own.Body, 60))
		}
		return nil
	})
}

func printTallies(o *output, tallies []demo.Tally) {
	o.line("")
	o.line("At the receiver, with waits from publishing to arrival:")
	table(o, "TENANT,CLASS?,ACCEPTED,REFUSED,MEAN WAIT,LONGEST WAIT", tallies, func(t demo.Tally) []string {
		return []string{clip(t.Tenant, 32), clip(t.Class, 32), number(t.Accepted), number(t.Refused), waited(t, t.MeanWait), waited(t, t.LongestWait)}
	}, "Nothing arrived.")
}

func waited(t demo.Tally, seconds float64) string {
	return when(t.Timed > 0, brief(seconds))
}

func demoTrafficCommand() *cobra.Command {
	var duration time.Duration
	var listen string
	cmd := &cobra.Command{
		Use:   "traffic",
		Short: "Publish the demo's traffic to your broker, and receive it",
		Long: fmt.Sprintf(`Publish the demo's messages to the source that WEIR_SOURCE and WEIR_NATS_* or WEIR_KAFKA_* name,
creating the stream or topic if it is missing, and serve the demo's receiver. It runs no worker:
give yours WEIR_SINK=http://ADDR/ and WEIR_DEFAULT_LIMIT=%d/s.

The messages are made up, so keep them out of a source that feeds anything real.
Publishing ends after an hour; the receiver stays.`, demo.Limit),
		Example: "  WEIR_NATS_STREAM=DEMO weir demo traffic --listen 127.0.0.1:9000",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := settings.Load(settings.Producer)
			if err != nil {
				return err
			}
			ctx, cancel := within(cmd.Context(), duration)
			defer cancel()
			o, receiver := outputOf(cmd), demo.NewReceiver(demo.Flood, io.Discard)
			for _, warning := range s.Warnings {
				o.note("warning: %s", warning)
			}
			if err := demo.Traffic(ctx, s, listen, receiver, s.Logger(o.stderr)); err != nil {
				return err
			}
			return errors.Join(show(o, receiver.Tallies(), printTallies), o.flush())
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:9000", "the receiver's `address`")
	cmd.Flags().Var(into("duration", &duration, units.Duration), "duration", "stop after this long (default: until stopped)")
	return cmd
}

func demoEndpointCommand() *cobra.Command {
	var listen string
	scenario := demo.Flood
	cmd := &cobra.Command{
		Use:   "endpoint",
		Short: "Stand in for a customer or provider, and print each request",
		Long: `Serve a scenario's made-up endpoint until Ctrl-C, to try a pool of your own on it. It prints a line
for each request: the time, its answer's status, the path, the tenant and the start of the body.`,
		Example: "  weir demo endpoint --scenario llm --listen 127.0.0.1:9000",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.NewReceiver(scenario, cmd.OutOrStdout()).Serve(cmd.Context(), listen, func(url string) {
				fmt.Fprintln(cmd.ErrOrStderr(), "Listening at", url)
			})
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:9000", "the endpoint's `address`")
	addScenarioFlag(cmd, &scenario)
	return cmd
}
