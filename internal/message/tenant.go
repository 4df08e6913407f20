package message

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
)

// MaxTenantBytes is the length of the longest tenant name.
const MaxTenantBytes = 256

// ShardHash names the function behind ShardOf in a pool's definition.
const ShardHash = "xxh64"

// CheckTenant says why name cannot be a tenant's.
func CheckTenant(name string) error {
	switch {
	case name == "":
		return errors.New("tenant name is empty")
	case len(name) > MaxTenantBytes:
		return fmt.Errorf("tenant name has %d bytes, more than %d", len(name), MaxTenantBytes)
	case strings.ContainsRune(name, 0):
		return errors.New("tenant name contains NUL")
	case !utf8.ValidString(name):
		return errors.New("tenant name is not UTF-8")
	}
	return nil
}

// ShardOf returns the tenant's shard in a pool of that many shards.
func ShardOf(tenant string, shards int) int {
	return int(xxhash.Sum64String(tenant) % uint64(shards))
}
