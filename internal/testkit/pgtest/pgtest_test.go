package pgtest

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) { Main(m) }

func mustExecute(t *testing.T, url, sql string) {
	t.Helper()
	if err := execute(url, sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

func TestEachDatabaseIsEmpty(t *testing.T) {
	for range 2 {
		mustExecute(t, URL(t), "CREATE TABLE once ()")
	}
}

func TestBouncerReachesTheSameDatabase(t *testing.T) {
	direct := URL(t)
	mustExecute(t, Bouncer(t, direct), "CREATE TABLE bounced ()")
	mustExecute(t, direct, "TABLE bounced")
}

func TestCommitsSurviveACrash(t *testing.T) {
	t.Parallel()
	c := Start(t)
	mustExecute(t, c.URL(), "CREATE TABLE kept ()")
	c.Crash()
	if execute(c.URL(), "TABLE kept") == nil {
		t.Fatal("the server answers after a crash")
	}
	c.Restart()
	mustExecute(t, c.URL(), "TABLE kept")
}

func TestServerEndsWithTheTestProcess(t *testing.T) {
	t.Parallel()
	c, err := newCluster()
	if err != nil {
		t.Fatal(err)
	}
	if err := c.watchdog.Close(); err != nil { // as the death of the process would
		t.Fatal(err)
	}
	<-c.exited
	if _, err := os.Stat(c.dir); !os.IsNotExist(err) {
		t.Errorf("the directory is left: %v", err)
	}
}
