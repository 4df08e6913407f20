// Package migrations holds the SQL that builds Weir's schema, "weir", in Postgres.
package migrations

import "embed"

// FS holds files named NNNN_topic.sql, numbered from 1 without gaps. Workers and `weir migrate`
// apply those that the table weir.migrations does not list yet. A file may only add to the schema,
// since workers of earlier releases go on using it.
//
//go:embed *.sql
var FS embed.FS
