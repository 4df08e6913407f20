package pgtest

import (
	"encoding/hex"
	"os/exec"
	"strings"
	"testing"
)

// Dumped returns those of the texts that are in pg_dump's output for the database, as text or as bytes.
func Dumped(t testing.TB, url string, texts ...string) (found []string) {
	t.Helper()
	// Debian's is a link to a wrapper, which goes by the name that it was called with.
	program, err := exec.LookPath("pg_dump")
	if err != nil {
		program, err = findProgram("pg_dump", "install PostgreSQL's client programs")
	}
	if err != nil {
		t.Fatal(err)
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(t.Context(), program, "--data-only", url)
	cmd.Stderr = &complaint
	dump, err := cmd.Output()
	if err != nil || !strings.Contains(string(dump), "COPY weir.rules") {
		t.Fatalf("pg_dump gave no dump of Weir's tables: %v: %s", err, &complaint)
	}
	for _, text := range texts {
		if strings.Contains(string(dump), text) || strings.Contains(string(dump), hex.EncodeToString([]byte(text))) {
			found = append(found, text)
		}
	}
	return found
}
