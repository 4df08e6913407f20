// Package compat holds the tests that keep a release from breaking what an earlier one promised.
// It has no code of its own. In testdata:
//
//   - names/ lists the public names: Go declarations, variables, commands and flags, the API,
//     JSON output, metrics, what sinks write, and the columns of rule files.
//   - fixed/ lists what must come out the same for good: subject tokens, shards, message IDs and
//     the checksums of migrations.
//   - formats/ holds a sample of each stored format. The value it must decode to is in formats_test.go.
//   - pool-N/ is what a stopped worker left in Postgres and NATS. Today's worker must carry on from each.
//
// After adding a name, a migration or a sample, run
//
//	go test ./internal/testkit/compat -update
//
// The flag only adds. It never drops a line or replaces a sample, so it cannot hide a break. When a
// format gets a new version, give its sample a new name in formats_test.go and raise currentPool,
// so that the old ones are still read. Writing a pool needs pg_dump. To redo what has never been
// released, delete its line, file or directory first.
package compat
