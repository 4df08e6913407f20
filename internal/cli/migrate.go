package cli

import "github.com/spf13/cobra"

func migrateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "migrate",
		Short: "Create or update Weir's tables",
		Long: `Create or update the tables in schema weir at WEIR_DATABASE_URL. Workers and the other
commands do this by themselves; run it first where their role may not change the schema.`,
		Example: "  WEIR_DATABASE_URL=postgres://owner@localhost/app weir migrate",
		Args:    arguments(0, 0),
		RunE: operate(func(c *call) error {
			if _, err := c.service(); err != nil { // connecting has migrated
				return err
			}
			return c.done("The schema is up to date.")
		}),
	}
}
