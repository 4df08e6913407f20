package postgres

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/store"
)

// olderClient is the constraint in the refusal of a build that is older than the pool: see migrations/0005_formats.sql.
const olderClient = "client_reads_the_pool"

// declareFormat tells the database, for one transaction, the newest format that this build reads.
func (s *Store) declareFormat() string {
	return fmt.Sprintf(`SET LOCAL weir.format = %d`, s.formats.Newest())
}

// olderWorkers returns those for whose sake weir.require_format failed, or nil for any other error.
func olderWorkers(err error) (older []store.WorkerInfo) {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Code == codeOlderWorkers && json.Unmarshal([]byte(pg.Detail), &older) == nil {
		return older
	}
	return nil
}

// withLaterColumns lets a query run on the first release's schema, as commands must. A column that
// its table lacks is then found in the outer query, where it is empty.
func withLaterColumns(query string) string {
	return `SELECT found.* FROM (
		SELECT NULL::timestamptz AS failure_at, NULL::timestamptz AS failing_since, 0 AS last_status, NULL::bytea AS blocker,
			NULL::bigint AS version, '' AS class, NULL::bytea AS waits) later,
		LATERAL (` + query + `) found`
}
