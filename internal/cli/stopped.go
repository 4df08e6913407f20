package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

const needsStopped = `

All workers must be stopped. It works on Postgres only, and needs the workers' environment:
WEIR_DATABASE_URL and the source's variables.`

// stoppedPool is a call on a pool that has no live worker.
type stoppedPool struct {
	*call
	svc  *admin.Service
	pool store.Pool
}

func operateStopped(run func(stoppedPool) error) func(*cobra.Command, []string) error {
	return operateIf((*admin.Service).Stopped, run)
}

// operateIf runs on the pool that check returns.
func operateIf(check func(*admin.Service, context.Context) (store.Pool, error), run func(stoppedPool) error) func(*cobra.Command, []string) error {
	return operate(func(c *call) error {
		svc, err := c.service()
		if err != nil {
			return err
		}
		pool, err := check(svc, c.ctx)
		if err != nil {
			return err
		}
		return run(stoppedPool{c, svc, pool})
	})
}

// openBroker opens the objects that the stored definition names. The environment may already
// describe the pool's next definition, so it only says how to reach the broker.
func (p stoppedPool) openBroker() (broker.Broker, error) {
	s, err := settings.Load(settings.Broker)
	if err != nil {
		return nil, err
	}
	if err := s.Adopt(p.pool.Definition); err != nil {
		return nil, err
	}
	return wiring.OpenBroker(p.ctx, s, s.Logger(p.stderr))
}

func poolSetCommand() *cobra.Command {
	var shards int
	var fromEnv, skipBroker bool
	cmd := &cobra.Command{
		Use:   "set --shards N|--from-env",
		Short: "Change the number of shards, or the whole definition, of a drained pool",
		Long: `Change what all workers must agree on: source, tenant rule, delay log and number of shards.
No message may be waiting. Rules, counters, limiter state and dead letters stay.` + needsStopped,
		Example: "  weir pool set --shards 64\n  WEIR_TENANT_FROM=subject:2 weir pool set --from-env",
		Args:    arguments(0, 0),
		RunE: operateStopped(func(p stoppedPool) error {
			d := p.pool.Definition
			if fromEnv {
				s, err := settings.Load(settings.Broker)
				if err != nil {
					return err
				}
				d = s.Definition()
				d.Packed = s.Packs(p.pool.Definition)
			}
			if shards > 0 {
				d.Shards = shards
			}
			if err := p.redefine(d, skipBroker); err != nil {
				return err
			}
			return show(p.output, d, func(o *output, d store.Definition) {
				o.line("The pool reads %s, takes tenants from %s, defers to %s and has %s.", d.Source, d.TenantFrom, d.Delay, count(d.Shards, "shard"))
				o.line("Start its workers with WEIR_SHARDS=%d.", d.Shards)
			})
		}),
	}
	cmd.Flags().Var(into("int", &shards, parseUpTo(settings.MaxShards)), "shards", "the new number of shards")
	cmd.Flags().BoolVar(&fromEnv, "from-env", false, "take the whole definition from this environment")
	cmd.Flags().BoolVar(&skipBroker, "skip-broker", false, "do not check that the inboxes are empty; what they hold may be lost")
	cmd.MarkFlagsOneRequired("shards", "from-env")
	return cmd
}

func (p stoppedPool) redefine(d store.Definition, skipBroker bool) error {
	switch {
	case d == p.pool.Definition:
		return nil
	case skipBroker:
		return p.svc.Redefine(p.ctx, d, nil)
	}
	b, err := p.openBroker()
	if err != nil {
		return fmt.Errorf("cannot check that the inboxes are empty (--skip-broker goes on without): %w", err)
	}
	defer b.Close()
	return p.svc.Redefine(p.ctx, d, b.Inbox())
}

func poolRewindCommand() *cobra.Command {
	var to time.Time
	cmd := &cobra.Command{
		Use:   "rewind --to TIME|earliest",
		Short: "Read the source again from an earlier time",
		Long: `Make the pool read its source again, as far as the broker still has it. Messages that were
delivered are delivered again, within the limits, and those that still wait are delivered twice.
Each gets a new Idempotency-Key, unless its producer set one.` + needsStopped,
		Example: "  weir pool rewind --to 2h\n  weir pool rewind --to 2026-01-31T09:30:00Z\n  weir pool rewind --to earliest --yes",
		Args:    arguments(0, 0),
		RunE: operateStopped(func(p stoppedPool) error {
			from := cmp.Or(moment(to), "its earliest message")
			if err := p.confirmRewind(from); err != nil {
				return err
			}
			b, err := p.openBroker()
			if err != nil {
				return err
			}
			defer b.Close()
			if err := p.svc.Rewind(p.ctx, b, to); err != nil {
				return err
			}
			return p.done(fmt.Sprintf("The workers will read the source again from %s.", from))
		}),
	}
	cmd.Flags().Var(into("time", &to, parseRewind), "to", "a time (UTC unless it names a zone), an age such as 2h, or earliest")
	_ = cmd.MarkFlagRequired("to") // fails only for a flag that does not exist
	addYesFlag(cmd)
	return cmd
}

func (p stoppedPool) confirmRewind(from string) error {
	now, err := p.svc.Overview(p.ctx)
	if err != nil {
		return err
	}
	if waiting := now.Backlog + now.Held; waiting > 0 {
		p.note("warning: the pool has %s; any that is read again is delivered twice", count(waiting, "waiting message"))
	}
	return p.confirm(fmt.Sprintf("deliver the source of pool %q again from %s", p.settings.Pool, from))
}

func parseRewind(text string) (time.Time, error) {
	if strings.EqualFold(strings.TrimSpace(text), "earliest") {
		return time.Time{}, nil
	}
	t, err := parseTime(text)
	if err == nil && t.After(time.Now()) {
		err = errors.New("lies in the future, which would skip unread messages; a time without a zone is UTC")
	}
	return t, err
}

func poolDeleteCommand() *cobra.Command {
	var skipBroker bool
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete everything that Weir keeps for the pool",
		Long: `Delete the pool's inboxes, delay log, place in the source, rules, counters and dead letters.
Waiting messages are dropped. The source itself is not touched.` + needsStopped,
		Example: "  WEIR_POOL=trial weir pool delete --yes",
		Args:    arguments(0, 0),
		RunE: operateIf((*admin.Service).Deletable, func(p stoppedPool) error {
			now, err := p.svc.Overview(p.ctx)
			if err != nil {
				return err
			}
			if err := p.confirm(fmt.Sprintf("delete pool %q with its rules, %s and %s", p.settings.Pool,
				count(now.Backlog+now.Held, "waiting message"), count(now.DeadLetters, "dead letter"))); err != nil {
				return err
			}
			var b broker.Broker
			if !skipBroker && now.Definition != nil {
				if b, err = p.openBroker(); err != nil {
					return fmt.Errorf("cannot delete the pool's objects in the broker (--skip-broker leaves them): %w", err)
				}
				defer b.Close()
			}
			if err := p.svc.DeletePool(p.ctx, b); err != nil {
				return err
			}
			return p.done(fmt.Sprintf("Deleted pool %q.", p.settings.Pool))
		}),
	}
	cmd.Flags().BoolVar(&skipBroker, "skip-broker", false, "delete only what is in Postgres")
	addYesFlag(cmd)
	return cmd
}
