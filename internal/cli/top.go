package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

const (
	topTenants = 20
	// topChrome is the lines of a healthy pool's frame that are not tenants.
	topChrome = 6
	// topPatience keeps a silent connection from leaving old figures on the screen.
	topPatience = 10 * time.Second
)

type top struct {
	query    admin.TenantQuery
	interval time.Duration
	once     bool
}

func topCommand() *cobra.Command {
	t := &top{interval: 2 * time.Second}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the pool and its tenants, live",
		Long: `Watch the pool's rates, lag and problems, and the tenants with the largest backlog, until Ctrl-C.
A terminal is redrawn; anything else gets one block after another.`,
		Example: "  weir top\n  weir top --sort rate --search acme\n  weir top --once --json | jq .pool.lag",
		Args:    arguments(0, 0),
		RunE:    operate(t.run),
	}
	cmd.Flags().BoolVar(&t.once, "once", false, "print one view and exit")
	cmd.Flags().Var(into("duration", &t.interval, parseInterval), "interval", "time between views (default 2s)")
	cmd.Flags().StringVar(&t.query.Search, "search", "", "only names that contain this text")
	cmd.Flags().StringVar((*string)(&t.query.Sort), "sort", string(store.ByBacklog), fmt.Sprint("one of ", admin.TenantSorts))
	addLimitFlag(cmd, &t.query.Limit)
	cmd.Flags().Lookup("limit").Usage = fmt.Sprintf("show at most this many tenants (default: what fits the terminal, else %d)", topTenants)
	return cmd
}

func parseInterval(text string) (time.Duration, error) {
	d, err := units.Duration(text)
	if err == nil && d < 100*time.Millisecond {
		err = errors.New("is under 100ms")
	}
	return d, err
}

// run fails if the first view does. After that it shows errors and keeps trying, since an outage
// is when it is being watched.
func (t *top) run(c *call) error {
	w := &watcher{op: c.op}
	if t.once {
		return t.frame(c.ctx, w, c.output, 0)
	}
	s := screenOf(c.cmd.OutOrStdout(), c.json)
	return s.follow(c.ctx, t.interval, func(o *output) error {
		err := t.frame(c.ctx, w, o, s.height())
		switch {
		case err == nil || len(w.past) == 0:
			return err
		case c.json:
			c.note("weir: %v", err)
		default:
			o.line("%s  Cannot read the pool; trying again.", time.Now().Format(time.TimeOnly))
			o.line("%v", err)
		}
		return nil
	})
}

func (t *top) frame(ctx context.Context, w *watcher, o *output, height int) error {
	ctx, cancel := context.WithTimeout(ctx, topPatience)
	defer cancel()
	q := t.query
	q.Limit = cmp.Or(q.Limit, max(height-topChrome, 0), topTenants)
	g, err := w.glance(ctx, q)
	if err != nil {
		return err
	}
	return show(o, g, func(o *output, g glance) {
		g.print(o, column{"DELIVERED", func(t admin.Tenant) string { return number(t.Delivered) }})
	})
}
