package cli

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/store/postgres"
)

func migrateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "migrate",
		Short: "Create or update Weir's tables",
		Long: `Create or update the tables in schema weir at WEIR_DATABASE_URL. Workers do this as they start;
run it first where their role may not change the schema. Older workers can go on running.`,
		Example: "  WEIR_DATABASE_URL=postgres://owner@localhost/app weir migrate",
		Args:    arguments(0, 0),
		RunE: operate(func(c *call) error {
			if _, err := c.service(); err != nil {
				return err
			}
			db, err := postgres.Open(string(c.settings.DatabaseURL), c.settings.Pool)
			if err != nil {
				return err
			}
			defer db.Close()
			if _, err := db.Migrate(c.ctx); err != nil {
				return err
			}
			return c.done("The schema is up to date.")
		}),
	}
}
