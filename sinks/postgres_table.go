package sinks

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
)

// lockCreationSQL serialises workers, since IF NOT EXISTS alone fails in a race. The lock ends
// with the transaction, so it is safe behind PgBouncer.
const lockCreationSQL = `SELECT pg_advisory_xact_lock(hashtext('weir sink table'));`

// createTableSQL indexes a hash of the key, since a producer's key can be too long for an index.
const createTableSQL = `
CREATE TABLE IF NOT EXISTS %[1]s (
	seq              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	delivered_at     timestamptz NOT NULL DEFAULT now(),
	tenant           text NOT NULL,
	idempotency_key  bytea NOT NULL,
	idempotency_hash bytea GENERATED ALWAYS AS (sha256(idempotency_key)) STORED,
	message_id       text NOT NULL,
	subject          bytea,
	topic            text,
	key              bytea,
	headers          jsonb NOT NULL,
	body             bytea,
	UNIQUE (tenant, idempotency_hash)
);
COMMENT ON TABLE %[1]s IS 'Weir sink table, version 1'`

const existsSQL = `SELECT to_regclass($1) IS NOT NULL, to_regnamespace($2) IS NOT NULL`

// wrongColumnsSQL lists the columns that would make inserts fail, or store something else than was sent.
const wrongColumnsSQL = `
SELECT coalesce(string_agg(name || ' ' || type || rule, ', '), '')
FROM (VALUES
	('seq', 'bigint', ''), ('tenant', 'text', ''), ('idempotency_key', 'bytea', ''),
	('idempotency_hash', 'bytea', ' (generated)'), ('message_id', 'text', ''), ('subject', 'bytea', ' (nullable)'),
	('topic', 'text', ' (nullable)'), ('key', 'bytea', ' (nullable)'), ('headers', 'jsonb', ''), ('body', 'bytea', '')
) AS wanted (name, type, rule)
WHERE NOT EXISTS (
	SELECT FROM pg_attribute
	WHERE attrelid = to_regclass($1) AND attname = name AND atttypid = type::regtype
		AND (rule <> ' (generated)' OR attgenerated <> '') AND (rule <> ' (nullable)' OR NOT attnotnull))`

// maxIdentifierBytes is where Postgres silently cuts a name.
const maxIdentifierBytes = 63

var tableName = regexp.MustCompile(`^(?:("(?:[^"]|"")+"|[^."]+)\.)?("(?:[^"]|"")+"|[^."]+)$`)

// parseTableName reads NAME or SCHEMA.NAME. Either may be in SQL's double quotes.
func parseTableName(text string) (pgx.Identifier, error) {
	invalid := fmt.Errorf("sink table %.200q must be NAME or SCHEMA.NAME, each of 1 to %d bytes", text, maxIdentifierBytes)
	if tenantPlaceholder.MatchString(text) {
		return nil, errors.New("the sink table's name cannot hold {tenant}: all tenants share one table, with a tenant column")
	}
	match := tableName.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil || !isPostgresText([]byte(text)) {
		return nil, invalid
	}
	var name pgx.Identifier
	for _, part := range match[1:] {
		if part == "" {
			continue
		}
		if part = strings.TrimSpace(part); strings.HasPrefix(part, `"`) {
			part = strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
		}
		if part == "" || len(part) > maxIdentifierBytes {
			return nil, invalid
		}
		name = append(name, part)
	}
	return name, nil
}

// createTable looks first, so that a table or schema that exists needs no right to create one.
func (p *postgresSink) createTable(ctx context.Context, name pgx.Identifier) error {
	first := name[:1].Sanitize()
	var hasTable, hasSchema bool
	err := p.pool.QueryRow(ctx, existsSQL, pgx.QueryExecModeExec, p.table, first).Scan(&hasTable, &hasSchema)
	if err != nil || hasTable {
		return err
	}
	script := lockCreationSQL
	if len(name) == 2 && !hasSchema {
		script += "CREATE SCHEMA IF NOT EXISTS " + first + ";"
	}
	// Without arguments the script is one query, and so one transaction.
	_, err = p.pool.Exec(ctx, script+fmt.Sprintf(createTableSQL, p.table))
	return err
}

func (p *postgresSink) checkTable(ctx context.Context) error {
	var wrong string
	if err := p.pool.QueryRow(ctx, wrongColumnsSQL, pgx.QueryExecModeExec, p.table).Scan(&wrong); err != nil {
		return err
	}
	if wrong != "" {
		return fmt.Errorf("it lacks the columns %s: add them, or name a new table for Weir to create", wrong)
	}
	if err := p.insert(ctx, struct{}{}, nil, func() {}); err != nil {
		return fmt.Errorf("it needs UNIQUE (tenant, idempotency_hash) and the right to insert and select: %w", err)
	}
	return nil
}
