package compat

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/sinks"
)

// The tenants of a written pool, by the state that each is left in.
const (
	pausedTenant  = "paused. Café" // a whole backlog, under a name that needs escaping
	drainedTenant = "drained"      // a backlog of which the first part was delivered
	openTenant    = "open"         // messages that are only in the inbox
	dailyTenant   = "daily"        // has spent its quota for the day
	decadeTenant  = "decade"       // has spent a quota that will still be spent when the pool is old
	deadTenant    = "dead"

	classLane = pausedTenant + "/bulk. é" // a backlog of a class
	deadLane  = deadTenant + "/otp"
)

const (
	day    = 24 * time.Hour
	decade = 3650 * day
)

func numbered(first, last int) (bodies []string) {
	for n := first; n <= last; n++ {
		bodies = append(bodies, fmt.Sprintf("m%02d", n))
	}
	return bodies
}

// writePool runs today's worker, stops it in the middle of its work, and keeps what it left in dir.
func writePool(t *testing.T, dir string) {
	natsStore := t.TempDir()
	s := startSite(t, natsStore)
	source, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: sourceStream, Subjects: []string{sourceSubject}})
	ok(t, err)
	m := s.leaveWork()
	// What arrives later can then only have come from what Weir stored.
	ok(t, source.Purge(t.Context()))
	s.nats.Stop()

	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	ok(t, errors.Join(zipper.AddFS(os.DirFS(natsStore)), zipper.Close()))
	text, err := json.MarshalIndent(m, "", "  ")
	ok(t, err)
	writeFile(t, filepath.Join(dir, postgresFile), s.dump())
	writeFile(t, filepath.Join(dir, natsFile), archive.Bytes())
	writeFile(t, filepath.Join(dir, manifestFile), append(text, '\n'))
}

func (s *site) leaveWork() manifest {
	variables := map[string]string{"WEIR_CLASS_FROM": "header:Class", "WEIR_SECRETS_KEY": sampleKey}
	s.setenv(variables)
	s.Setenv("WEIR_HOLD", "30s")
	s.Setenv("WEIR_DRAIN_TIMEOUT", "1s")
	weir(s.T, "limit", "set", "--shared", "500/s + 100000/day fixed")
	weir(s.T, "limit", "set", "--shared", "--class", "bulk*", "100/s", "--concurrency", "5")
	weir(s.T, "limit", "set", "--default", "--class", "bulk*", "100/s + 1000/month delivered", "--priority", "2")
	weir(s.T, "limit", "set", openTenant, "--url", "https://example.com/hook?key=encrypted")
	weir(s.T, "limit", "set", dailyTenant, "3/day fixed")
	weir(s.T, "limit", "set", decadeTenant, "3/3650d log")
	weir(s.T, "tenant", "pause", pausedTenant)
	weir(s.T, "tenant", "pause", drainedTenant)
	for tenant, count := range map[string]int{pausedTenant: 5, drainedTenant: 12, openTenant: 3, dailyTenant: 5, decadeTenant: 5, deadLane: 1, classLane: 4} {
		s.publish(tenant, numbered(1, count)...)
	}
	stop := s.work(unwillingSink)
	await(s.T, "the backlogs", func() bool {
		var deferred int
		ok(s.T, s.db.QueryRow(s.Context(), `SELECT coalesce(sum(count), 0) FROM weir.runs`).Scan(&deferred))
		return deferred == 5+12+2+2+4
	})
	weir(s.T, "tenant", "resume", drainedTenant)
	await(s.T, "the deliveries", func() bool {
		all := s.tenants()
		return all[drainedTenant].Delivered == 4 && all[dailyTenant].Delivered == 3 && all[decadeTenant].Delivered == 3 && all[deadTenant].Dead == 1
	})
	stop()
	s.wantLeft()
	now := s.now()
	return manifest{
		Migrations: len(migrationFiles(s.T)), Variables: variables,
		Waiting: map[string][]string{
			pausedTenant: numbered(1, 5), drainedTenant: numbered(5, 12), openTenant: numbered(1, 3),
			dailyTenant: numbered(4, 5), decadeTenant: numbered(4, 5), classLane: numbered(1, 4),
		},
		Dead:       map[string][]string{deadLane: numbered(1, 1)},
		SpentUntil: map[string]time.Time{dailyTenant: now.Truncate(day).Add(day), decadeTenant: now.Add(decade)},
	}
}

func unwillingSink(ctx context.Context, m sinks.Message) error {
	switch {
	case m.Tenant == deadTenant:
		return &sinks.RejectedError{Err: errors.New("refused for good")}
	case m.Tenant == openTenant, m.Tenant == drainedTenant && !slices.Contains(numbered(1, 4), string(m.Body)):
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// wantLeft checks that the pool has each kind of state that it is kept for.
func (s *site) wantLeft() {
	if open := s.tenants()[openTenant]; open.Received != 3 || open.Deferred != 0 {
		s.Fatalf("want 3 open messages, got %+v", open)
	}
	var partlyDrained, capped bool
	ok(s.T, s.db.QueryRow(s.Context(), `SELECT
		(SELECT sum(count) FROM weir.runs WHERE tenant = $1) > (SELECT backlog + held FROM weir.tenants WHERE tenant = $1),
		EXISTS (SELECT FROM weir.caps WHERE ledger IS NOT NULL)`, drainedTenant).Scan(&partlyDrained, &capped))
	if !partlyDrained || !capped {
		s.Fatalf("a partly drained run: %t; a ledger of the shared cap: %t; want both", partlyDrained, capped)
	}
}

// dump keeps only pg_dump's rows and sequences, which any version of Postgres reads without psql.
func (s *site) dump() []byte {
	// The history of rules names who wrote the pool, and where.
	s.exec(`UPDATE weir.edits SET author = 'sample'`)
	cmd := exec.CommandContext(s.Context(), "pg_dump", "--data-only", "--column-inserts", "--schema=weir", s.databaseURL)
	cmd.Stderr = s.Output()
	out, err := cmd.Output()
	ok(s.T, err)
	return bytes.Join(regexp.MustCompile(`(?ms)^(INSERT INTO|SELECT pg_catalog\.setval).*?\);\n`).FindAll(out, -1), nil)
}
