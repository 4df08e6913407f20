package chaos

import (
	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/integration/internal/rig"
)

func (s *storm) postgresFaults() []fault {
	return []fault{
		{"Postgres crashed", s.crashPostgres},
		{"Postgres silent", s.silencePostgres},
		{"Postgres silent to one worker", s.cutOffOne},
		{"Postgres read-only", s.makeReadOnly},
		{"all moved behind PgBouncer", s.moveBehindBouncer},
	}
}

// withoutStore waits for workers that have just lost Postgres to say so, and to stop sending.
func (s *storm) withoutStore(workers []*rig.Worker, tenants []string, reason string) {
	for _, w := range workers {
		w.AwaitNotReady("nothing is sent until the store answers")
		w.AwaitNotReady(reason)
	}
	s.lostCommits(tenants)
	s.linger()
}

func (s *storm) crashPostgres() {
	s.postgres.Crash()
	s.withoutStore(s.Workers(), s.tenants, "store: ")
	s.postgres.Restart()
}

func (s *storm) silencePostgres() {
	for _, w := range s.Workers() {
		defer s.links[w].Silence()()
	}
	s.withoutStore(s.Workers(), s.tenants, "store: ")
}

// cutOffOne leaves a worker running and able to send, while the others take its tenants.
func (s *storm) cutOffOne() {
	w, orphans := s.victim()
	defer s.links[w].Silence()()
	s.withoutStore([]*rig.Worker{w}, orphans, "store: ")
	s.AwaitProgress(orphans, 2)
}

func (s *storm) makeReadOnly() {
	// This session stays writable, whatever the default becomes.
	conn := s.connect()
	defer conn.Close(s.t.Context())
	execute := func(statements ...string) {
		for _, sql := range statements {
			_, err := conn.Exec(s.t.Context(), sql)
			rig.Must(s.t, err)
		}
	}
	execute("SET default_transaction_read_only = off", "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
	s.withoutStore(s.Workers(), s.tenants, "read-only")
	execute("ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()")
}

// moveBehindBouncer replaces each worker in turn. Later faults meet those that are left.
func (s *storm) moveBehindBouncer() {
	for _, w := range s.Workers() {
		s.launch(s.bouncerURL)
		w.Stop()
	}
}

func (s *storm) connect() *pgx.Conn {
	conn, err := pgx.Connect(s.t.Context(), s.postgres.URL())
	rig.Must(s.t, err)
	return conn
}

// sessionsEnded counts those that Postgres has ended with an error, as it does one whose transaction stays idle.
func (s *storm) sessionsEnded(observer *pgx.Conn) (n int) {
	rig.Must(s.t, observer.QueryRow(s.t.Context(), `SELECT sessions_fatal FROM pg_stat_database WHERE datname = current_database()`).Scan(&n))
	return n
}

// awaitStalledTransaction waits until a transaction that has written is waiting for its client. Postgres allows that
// only part of a lease, so a busy test may find no more than that a session has been ended since.
func (s *storm) awaitStalledTransaction(observer *pgx.Conn, endedBefore int) {
	rig.Await(s.t, "a transaction to stall", func() error {
		var stalled bool
		rig.Must(s.t, observer.QueryRow(s.t.Context(),
			`SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND wait_event = 'ClientRead')`).Scan(&stalled))
		return rig.Want(stalled || s.sessionsEnded(observer) > endedBefore, "none has")
	})
}
