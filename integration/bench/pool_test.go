package bench

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/pgtest"
)

const (
	// ample is a real limit that no tenant reaches.
	ample = "1000000/s"
	// closed lets each tenant's first message through, and defers the rest.
	closed = "1/h"
)

var postgresVersion string

// pool is a rig's pool with a durable Postgres of its own, and otherwise default settings.
type pool struct {
	*rig.Pool
	b        *testing.B
	broker   broker
	db       *pgx.Conn
	postgres process
}

// environment is all that the pool needs of a rig.Broker: the rig's own publishing keeps a history, which costs too much here.
type environment struct {
	rig.Broker
	env []string
}

func (e environment) Env() []string { return e.env }

func newPool(b *testing.B, on broker, limit string) *pool {
	rig.Must(b, rig.Want(b.N == 1, "run with -benchtime=1x"))
	cluster := pgtest.Start(b)
	cluster.RestartWith("-c", "fsync=on", "-c", "full_page_writes=on", "-c", "shared_buffers=128MB")
	db, err := pgx.Connect(b.Context(), cluster.URL())
	rig.Must(b, err)
	b.Cleanup(func() { db.Close(context.Background()) })
	p := &pool{b: b, broker: on, db: db, postgres: process{name: "Postgres"}}
	var fsync bool
	rig.Must(b, db.QueryRow(b.Context(), `SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int,
		split_part(current_setting('server_version'), ' ', 1), current_setting('fsync')::bool`).Scan(&p.postgres.pid, &postgresVersion, &fsync))
	rig.Must(b, rig.Want(fsync, "fsync is off"))
	p.Pool = rig.NewOn(b, environment{env: on.env()}, cluster.URL(), append(profileEnv(b), "WEIR_DEFAULT_LIMIT="+limit)...)
	if profileDir != "" {
		p.Binary = program(b, "profiled")
	}
	p.restartProfiles()
	return p
}

// profileEnv tells a process where to write its profiles, if they are wanted.
func profileEnv(b *testing.B) []string {
	if profileDir == "" {
		return nil
	}
	dir, err := filepath.Abs(profileDir)
	rig.Must(b, err)
	rig.Must(b, os.MkdirAll(dir, 0o755))
	return []string{"PROFILE_PREFIX=" + filepath.Join(dir, strings.ReplaceAll(b.Name(), "/", "-"))}
}

// meter is meterCPU for the workers and servers.
func (p *pool) meter(what string) (end func() map[string]float64) {
	var processes []process
	for _, w := range p.Workers() {
		processes = append(processes, process{"worker", w.PID()})
	}
	return meterCPU(p.b, what, append(processes, p.broker.server(), p.postgres)...)
}

// restartProfiles has the server and the ready workers begin their next CPU profiles.
func (p *pool) restartProfiles() {
	if profileDir == "" {
		return
	}
	p.signalServer(syscall.SIGUSR1)
	for _, w := range p.Workers() {
		w.Signal(syscall.SIGUSR1)
	}
}

// signalServer leaves alone a server that is not being profiled, as Kafka never is.
func (p *pool) signalServer(signal syscall.Signal) {
	if n, ok := p.broker.(*natsBroker); ok && profileDir != "" {
		rig.Must(p.b, syscall.Kill(n.actor.pid, signal))
	}
}

// awaitSent waits until the target has n messages, and returns the rate at which they came.
func (p *pool) awaitSent(what string, n int) (perSecond float64) {
	defer p.meter(what)()
	return awaitCount(p.b, n, func() int { return p.broker.appended(targetLog) })
}

// counted returns one of the pool's totals as of the last commits. It costs far less than Overview.
func (p *pool) counted(counter string) (n int) {
	rig.Must(p.b, p.db.QueryRow(p.b.Context(), `SELECT coalesce(sum((counters).`+counter+`), 0) FROM weir.shard_totals`).Scan(&n))
	return n
}

// awaitDeferred waits until a pool with the closed limit has put all that it cannot send in backlogs, and returns the
// rate at which it did. The clock starts with the first message sent, so it covers any reading before the first deferral.
func (p *pool) awaitDeferred(t *traffic) (perSecond float64) {
	end := p.meter("deferring")
	perSecond = awaitCount(p.b, t.total(), func() int {
		sent := p.broker.appended(targetLog)
		if sent == 0 {
			return 0 // the tables may not exist yet
		}
		return sent + p.counted("deferred")
	})
	end()
	rig.Await(p.b, "the backlog to be committed", func() error {
		backlog, waiting := p.Overview().Backlog, t.total()-len(t.tenants)
		return rig.Want(backlog == int64(waiting), "it has %d of %d messages", backlog, waiting)
	})
	return perSecond
}

// drain lifts the closed limit, and returns the rate at which the backlog is sent.
func (p *pool) drain(t *traffic) (perSecond float64) {
	p.restartProfiles()
	p.Run("limit", "set", "--default", ample)
	return p.awaitSent("draining", t.total())
}

// verify stops the pool. It expects each tenant's messages once and in order in the target, and
// if some may wait, the pool to count the rest. Each delivered message is passed to visit, if any.
func (p *pool) verify(t *traffic, mayWait bool, visit func(body []byte, stored time.Time)) {
	p.stop()
	tally := t.tally()
	p.broker.read(targetLog, func(body []byte, stored time.Time) {
		if tally.inOrder(body); visit != nil && tally.err == nil {
			visit(body, stored)
		}
	})
	if mayWait {
		rig.Check(p.b, tally.err)
	} else {
		tally.want(p.b, t.total())
	}
	// A NATS target drops a repeated message, so only Weir's counters would show one.
	o, delivered := p.Overview(), int64(tally.count)
	rig.Check(p.b, rig.Want(o.Totals.Delivered == delivered && o.Totals.Retried == 0 && o.Backlog+o.Held == int64(t.total())-delivered,
		"the target has %d of %d messages, but the pool has a backlog of %d, holds %d and counts %+v", delivered, t.total(), o.Backlog, o.Held, o.Totals))
}

func (p *pool) stop() {
	p.signalServer(syscall.SIGTERM) // it only ends the profile
	p.Stop()
}

// bareCopy returns the rate at which the baseline copies the start of a filled source.
func bareCopy(b *testing.B, on broker, t *traffic) (perSecond float64) {
	n := t.total()
	if _, slow := on.(*natsBroker); slow {
		n = min(n, scaled(b, 200_000)) // a few seconds' worth
	}
	copier := on.startBaseline("copy", n)
	end := meterCPU(b, "the bare copy", process{"copy", copier.pid}, on.server())
	perSecond = awaitCount(b, n, func() int { return on.appended(baselineLog) })
	end()
	copier.stop()
	tally := t.tally()
	on.read(baselineLog, func(body []byte, _ time.Time) { tally.inOrder(body) })
	tally.want(b, n)
	return perSecond
}
