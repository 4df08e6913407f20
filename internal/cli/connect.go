package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/store/postgres"
)

// call is one run of a command that manages a pool.
type call struct {
	*output
	ctx      context.Context
	cmd      *cobra.Command
	args     []string
	settings *settings.Settings
	op       admin.Operator
}

// operate connects to the pool, by whichever way the environment gives, around run.
func operate(run func(*call) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := settings.Load(settings.Operator)
		if err != nil {
			return err
		}
		c := &call{output: outputOf(cmd), ctx: admin.WithActor(cmd.Context(), whoAmI()), cmd: cmd, args: args, settings: s}
		for _, warning := range s.Warnings {
			c.note("warning: %s", warning)
		}
		op, disconnect, err := connect(c.ctx, s)
		if err != nil {
			return err
		}
		defer disconnect()
		c.op = op
		return errors.Join(run(c), c.flush())
	}
}

func connect(ctx context.Context, s *settings.Settings) (op admin.Operator, disconnect func(), err error) {
	if s.DatabaseURL == "" {
		token := s.AdminToken
		if token == "" {
			token = s.ViewerToken
		}
		client, err := api.NewClient(s.AdminURL, string(token))
		if err != nil {
			return nil, nil, fmt.Errorf("WEIR_ADMIN_URL: %w", err)
		}
		return client, client.Close, nil
	}
	db, err := postgres.Open(string(s.DatabaseURL), s.Pool)
	if err != nil {
		return nil, nil, err
	}
	st, err := storeOn(ctx, db)
	if err != nil {
		db.Close()
		return nil, nil, fmt.Errorf("the database at WEIR_DATABASE_URL: %w", err)
	}
	return admin.New(st).WithKeys(s.SecretsKeys), db.Close, nil
}

// service is for the commands that no worker's API can serve.
func (c *call) service() (*admin.Service, error) {
	svc, ok := c.op.(*admin.Service)
	if !ok {
		return nil, fmt.Errorf("`%s` works on Postgres only, since it cannot rely on a running worker: set WEIR_DATABASE_URL", c.cmd.CommandPath())
	}
	return svc, nil
}

// whoAmI names the operator in the history of rules. A container may have no user name.
func whoAmI() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}
