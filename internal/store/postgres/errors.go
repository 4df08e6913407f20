package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/store"
)

// SQLSTATE codes.
const (
	codeFenced       = "WR001" // WR codes are raised by the schema's own functions
	codeOlderWorkers = "WR002"
	codeProtocol     = "08P01"
	codeReadOnly     = "25006"
	codeBadRole      = "28000"
	codeBadPassword  = "28P01"
	codeNoDatabase   = "3D000"
	codeNoSchema     = "3F000"
	codeNoPermission = "42501"
	codeNoTable      = "42P01"
	codeNoColumn     = "42703"
	codeNoFunction   = "42883"
	codeLockTimeout  = "55P03"
)

var (
	errBadURL      = errors.New("the database URL is not valid")
	errNewerSchema = errors.New("the database schema is newer than this build")
	errOldSchema   = errors.New("the database lacks Weir's tables, or has those of an older release: start a worker of this release, or run `weir migrate`")
)

// IsSetupError reports whether only an operator can mend err, so that trying again is of no use.
func IsSetupError(err error) bool {
	if errors.Is(err, errBadURL) || errors.Is(err, errNewerSchema) || errors.Is(err, errOldSchema) || errors.Is(err, store.ErrNewerPool) {
		return true
	}
	pg, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	switch pg.Code {
	case codeBadRole, codeBadPassword, codeNoDatabase, codeNoPermission:
		return true
	case codeProtocol: // PgBouncer's code for everything
		return strings.Contains(pg.Message, "authentication failed") || strings.HasPrefix(pg.Message, "no such ") ||
			strings.HasSuffix(pg.Message, "does not exist")
	}
	return false
}

// refusesContent reports whether err is of the SQLSTATE classes that blame a statement's values:
// cardinality, data, integrity and program limits.
func refusesContent(err error) bool {
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc([]string{"21", "22", "23", "54"}, func(class string) bool { return strings.HasPrefix(pg.Code, class) })
}

// failed says what was being done, and turns the database's errors into the store's. It keeps nil.
func failed(doing string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, pgx.ErrNoRows) {
		return store.ErrNotFound
	}
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pg.Code {
		case codeFenced:
			return store.ErrFenced
		case codeNoSchema, codeNoTable, codeNoColumn, codeNoFunction:
			err = errOldSchema
		case codeNoPermission:
			if pg.ConstraintName == olderClient {
				return fmt.Errorf("%w: %s", store.ErrNewerPool, pg.Message)
			}
		}
	}
	return fmt.Errorf("%s: %w", doing, err)
}
