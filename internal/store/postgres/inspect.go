package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/internal/finding"
)

const (
	// oldestVersion has plan_cache_mode, which every commit sets.
	oldestVersion, testedVersion = 12, 15
	maxSkew                      = time.Second
)

// Schema is what Inspect found of Weir's tables.
type Schema int

// The states of the schema.
const (
	SchemaUnreadable Schema = iota
	SchemaMissing
	SchemaPresent
)

// Inspect reports on the server, the user's rights and the schema, and only reads.
func (s *Store) Inspect(ctx context.Context, r finding.Report) Schema {
	if r.Failed("connection", s.Ping(ctx), "check that Postgres runs, and the host, database, user and password in WEIR_DATABASE_URL") {
		return SchemaUnreadable
	}
	if facts, err := s.serverFacts(ctx); !r.Failed("server", err, finding.TryAgain) {
		facts.reportServer(r)
		facts.reportDurability(r)
	}
	s.inspectClock(ctx, r)
	return s.inspectSchema(ctx, r)
}

type serverFacts struct {
	user, database, version            string
	major, standbys, syncStandbys      int
	readOnly, fsync, fullPages, vacuum bool
	synchronousCommit, syncNames       string
}

// A user without pg_monitor sees a standby's row, but not its state.
const selectServerFacts = `
SELECT current_user::text, current_database()::text, split_part(current_setting('server_version'), ' ', 1),
	current_setting('server_version_num')::int / 10000,
	(SELECT count(*) FROM pg_stat_replication),
	(SELECT count(*) FROM pg_stat_replication WHERE coalesce(sync_state, 'sync') <> 'async'),
	pg_is_in_recovery() OR current_setting('transaction_read_only')::bool,
	current_setting('fsync')::bool, current_setting('full_page_writes')::bool,
	current_setting('autovacuum')::bool AND current_setting('track_counts')::bool,
	current_setting('synchronous_commit'), current_setting('synchronous_standby_names')`

func (s *Store) serverFacts(ctx context.Context) (f serverFacts, err error) {
	err = s.db.QueryRow(ctx, selectServerFacts).Scan(&f.user, &f.database, &f.version, &f.major, &f.standbys, &f.syncStandbys,
		&f.readOnly, &f.fsync, &f.fullPages, &f.vacuum, &f.synchronousCommit, &f.syncNames)
	return f, failed("read the server's settings", err)
}

func (f serverFacts) reportServer(r finding.Report) {
	r.OK("connection", "database %s as %s", f.database, f.user)
	upgrade := fmt.Sprintf("upgrade to Postgres %d or later", testedVersion)
	switch {
	case f.major < oldestVersion:
		r.Fail("version", f.version+" lacks what Weir uses", upgrade)
	case f.major < testedVersion:
		r.Warn("version", f.version+" is older than any that Weir was tested on", upgrade)
	default:
		r.OK("version", "%s", f.version)
	}
	if f.readOnly {
		r.Fail("writable", "the server is a standby, or its transactions are read-only",
			"point WEIR_DATABASE_URL at the primary, and turn default_transaction_read_only off")
	} else {
		r.OK("writable", "a primary")
	}
	if f.vacuum {
		r.OK("autovacuum", "on")
	} else {
		r.Warn("autovacuum", "off, so tables that are rewritten every tick grow without bound", "set autovacuum = on and track_counts = on")
	}
}

func (f serverFacts) reportDurability(r finding.Report) {
	switch {
	case !f.fsync:
		r.Warn("fsync", "off, so a power cut can corrupt the backlog index and lose messages", "set fsync = on")
	case !f.fullPages:
		r.Warn("fsync", "full_page_writes is off, so a power cut can tear a page", "set full_page_writes = on, unless the file system writes pages atomically")
	default:
		r.OK("fsync", "on")
	}
	if f.synchronousCommit == "on" || f.synchronousCommit == "remote_apply" {
		r.OK("synchronous_commit", "%s", f.synchronousCommit)
	} else {
		r.OK("synchronous_commit", "%s, but Weir turns it on for its own commits", f.synchronousCommit)
	}
	switch {
	case f.readOnly:
	case f.syncNames != "" && f.syncStandbys == 0:
		r.Fail("replication", "commits wait for a synchronous standby, and none is connected", "start the standby, or clear synchronous_standby_names")
	case f.syncNames != "":
		r.OK("replication", "synchronous; standbys: %d", f.standbys)
	case f.standbys > 0:
		r.Warn("replication", "asynchronous, so a failover can lose the last commits and the messages they index", "name a standby in synchronous_standby_names")
	default:
		r.Warn("replication", "no standby, so losing this server's disk loses the backlog index", "add a synchronous standby, unless the storage itself is replicated")
	}
}

func (s *Store) inspectClock(ctx context.Context, r finding.Report) {
	var now time.Time
	sent := time.Now()
	if r.Failed("clock", failed("read the clock", s.db.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&now)), finding.TryAgain) {
		return
	}
	// The round trip does not count as skew.
	if skew := max(sent.Sub(now), time.Until(now)); skew > maxSkew {
		r.Warn("clock", fmt.Sprintf("%v away from this machine's; workers follow the database's", skew.Round(time.Millisecond)), "run NTP on both machines")
	} else {
		r.OK("clock", "within %v of this machine's", maxSkew)
	}
}

const selectPrivileges = `
SELECT quote_ident(current_user), quote_ident(current_database()), n.oid IS NOT NULL,
	coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE')),
	n.oid IS NULL OR has_schema_privilege(n.oid, 'USAGE') AND NOT EXISTS (
		SELECT FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
		WHERE relnamespace = n.oid AND relkind = 'r' AND (relname <> 'migrations' OR privilege = 'SELECT')
			AND NOT has_table_privilege(c.oid, privilege)
	) AND NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND NOT has_function_privilege(oid, 'EXECUTE')),
	NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND NOT pg_has_role(relowner, 'USAGE'))
FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = 'weir'`

type privileges struct {
	user, database              string
	hasSchema, create, use, own bool
}

func (s *Store) inspectSchema(ctx context.Context, r finding.Report) Schema {
	var p privileges
	err := s.db.QueryRow(ctx, selectPrivileges).Scan(&p.user, &p.database, &p.hasSchema, &p.create, &p.use, &p.own)
	if r.Failed("privileges", failed("read the privileges", err), finding.TryAgain) {
		return SchemaUnreadable
	}
	if !p.use {
		r.Fail("privileges", p.user+" cannot use all of the schema weir, so its version and the pool were not checked",
			strings.ReplaceAll("GRANT USAGE ON SCHEMA weir TO ?; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA weir TO ?; "+
				"GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA weir TO ?", "?", p.user))
		return SchemaUnreadable
	}
	sc, err := s.schema(ctx)
	p.report(r, len(sc.pending) > 0)
	switch {
	case errors.Is(err, errNewerSchema):
		r.Fail("schema", err.Error(), "run the newest Weir that has used this database")
	case r.Failed("schema", err, finding.TryAgain):
	case sc.version == 0:
		r.OK("schema", "not there yet; the first worker creates it")
		return SchemaMissing
	case len(sc.pending) > 0:
		r.Warn("schema", fmt.Sprintf("at version %d of %d", sc.version, sc.version+len(sc.pending)), "run `weir migrate`, or start a worker")
		return SchemaPresent
	default:
		r.OK("schema", "version %d", sc.version)
		return SchemaPresent
	}
	return SchemaUnreadable
}

func (p privileges) report(r finding.Report, mustMigrate bool) {
	switch {
	case mustMigrate && !p.hasSchema && !p.create:
		r.Fail("privileges", p.user+" cannot create the schema weir", "CREATE SCHEMA weir AUTHORIZATION "+p.user+", in the database "+p.database)
	case mustMigrate && (!p.create || !p.own):
		r.Fail("privileges", p.user+" cannot migrate the schema weir", "run `weir migrate` as the schema's owner")
	default:
		r.OK("privileges", "enough for a worker")
	}
}
