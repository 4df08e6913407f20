package sinks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/coalesce"
)

const postgresWriteBytes = 4 << 20

// insertRowsSQL is one statement, so it is one transaction that no frozen worker can hold open.
// Its condition is always true. It makes that transaction's commit wait for the disk, whatever the server's default.
const insertRowsSQL = `
INSERT INTO %s (tenant, idempotency_key, message_id, subject, topic, key, headers, body)
SELECT tenant, idempotency_key, message_id, nullif(subject, ''), nullif(topic, ''), key, headers, body
FROM unnest($1::text[], $2::bytea[], $3::text[], $4::bytea[], $5::text[], $6::bytea[], $7::jsonb[], $8::bytea[])
	WITH ORDINALITY AS m (tenant, idempotency_key, message_id, subject, topic, key, headers, body, place)
WHERE (SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
	WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)) IS NOT NULL
ORDER BY place
ON CONFLICT (tenant, idempotency_hash) DO NOTHING`

type postgresSink struct {
	pool      *pgxpool.Pool
	table     string // quoted
	insertSQL string
	rows      *coalesce.Coalescer[struct{}, postgresRow]
}

// postgresRow is a copy of a message.
type postgresRow struct {
	tenant, id, topic, headers         string
	idempotencyKey, subject, key, body []byte
}

// NewPostgres returns a sink that inserts each message as a row, once for each tenant and
// idempotency key. The table is NAME or SCHEMA.NAME with its case kept; it is created if it is
// missing, and checked. The sink uses one connection of pool at a time.
func NewPostgres(ctx context.Context, pool *pgxpool.Pool, table string) (BatchSink, error) {
	if pool == nil {
		return nil, errors.New("the Postgres sink has no connection pool")
	}
	name, err := parseTableName(table)
	if err != nil {
		return nil, err
	}
	p := &postgresSink{pool: pool, table: name.Sanitize(), insertSQL: fmt.Sprintf(insertRowsSQL, name.Sanitize())}
	p.rows = coalesce.New(1, postgresWriteBytes, p.insert)
	if err := p.createTable(ctx, name); err != nil {
		return nil, fmt.Errorf("create sink table %s: %w", p.table, err)
	}
	if err := p.checkTable(ctx); err != nil {
		return nil, fmt.Errorf("check sink table %s: %w", p.table, err)
	}
	return p, nil
}

// Send inserts m.
func (p *postgresSink) Send(ctx context.Context, m Message) error { return sendOne(ctx, p, m) }

// SendBatch inserts batch in order, in transactions shared with concurrent callers.
func (p *postgresSink) SendBatch(ctx context.Context, batch []Message) (int, error) {
	next := func(rest []Message) []Message { return leadingRun(rest, postgresWriteBytes) }
	sent, err := sendRuns(batch, next, func(run []Message) error {
		rows, size := make([]postgresRow, len(run)), 0
		for i := range run {
			m := &run[i]
			headers, err := json.Marshal(jsonHeaders(m.Headers, isPostgresText))
			if err != nil {
				return rejected(err)
			}
			rows[i] = postgresRow{
				tenant: m.Tenant, id: m.ID, topic: m.Topic, headers: string(headers),
				idempotencyKey: []byte(m.IdempotencyKey), subject: []byte(m.Subject),
				key: bytes.Clone(m.Key), body: bytes.Clone(m.Body),
			}
			size += estimateSize(m)
		}
		return p.rows.Submit(ctx, struct{}{}, rows, size)
	})
	return noteUnsent(ctx, sent, err)
}

func isPostgresText(b []byte) bool { return utf8.Valid(b) && !bytes.Contains(b, []byte{0}) }

func (p *postgresSink) insert(ctx context.Context, _ struct{}, rows []postgresRow, begin func()) error {
	conn, err := p.pool.Acquire(ctx)
	if err != nil {
		return busy(unsentError{fmt.Errorf("connect to Postgres: %w", err)})
	}
	defer conn.Release()
	var tenants, ids, topics, headers []string
	var idempotencyKeys, subjects, keys, bodies [][]byte
	for _, r := range rows {
		tenants, ids = append(tenants, r.tenant), append(ids, r.id)
		topics, headers = append(topics, r.topic), append(headers, r.headers)
		idempotencyKeys, subjects = append(idempotencyKeys, r.idempotencyKey), append(subjects, r.subject)
		keys, bodies = append(keys, r.key), append(bodies, r.body)
	}
	begin()
	// This mode prepares no named statement, which PgBouncer would lose, whatever the pool's default.
	_, err = conn.Exec(ctx, p.insertSQL, pgx.QueryExecModeExec,
		tenants, idempotencyKeys, ids, subjects, topics, keys, headers, bodies)
	if err != nil {
		return postgresOutcome(fmt.Errorf("insert into %s: %w", p.table, err))
	}
	return nil
}

func postgresOutcome(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && len(refusal.Code) >= 2 {
		switch refusal.Code[:2] {
		case "22", "23", "54", "P0": // bad data, a constraint, a size limit, a trigger's exception
			if refusal.Code != sequenceExhausted {
				return rejected(err)
			}
		}
	}
	if isTimeout(err) {
		return err
	}
	return busy(err)
}

// sequenceExhausted is filed under bad data, but is no fault of a message.
const sequenceExhausted = "2200H"
