// Package dormant tells which of a shard's tenants may have a stored row that their next message
// needs. It keeps no names, so its memory is bounded however many tenants there are.
package dormant

import (
	"hash/maphash"
	"math"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

// poolCells is how many cells the tenants of all shards are hashed to. One in use takes some 15 bytes.
const poolCells = 1 << 22

var seed = maphash.MakeSeed()

// Filter never misses a tenant that was added. It takes another for one about as often as its
// cells are in use: one time in five, in a pool with a million dormant tenants.
type Filter struct {
	cells uint64
	// until has, for each cell in use, the last end of its tenants, in Unix seconds. last is the last of all.
	until map[uint32]uint32
	last  uint32
}

// New returns an empty filter for one of that many shards.
func New(shards int) Filter { return Filter{cells: uint64(max(poolCells/shards, 1))} }

func (f *Filter) cell(tenant string) uint32 { return uint32(maphash.String(seed, tenant) % f.cells) }

func seconds(t when.Instant) uint32 {
	return uint32(min(max(int64(t)/int64(time.Second), 0), math.MaxUint32-1))
}

// Add has the filter know the tenant until that time.
func (f *Filter) Add(tenant string, until when.Instant) { f.raise(f.cell(tenant), seconds(until)+1) }

func (f *Filter) raise(cell, until uint32) {
	if f.until == nil {
		f.until = make(map[uint32]uint32)
	}
	f.until[cell], f.last = max(f.until[cell], until), max(f.last, until)
}

// Merge adds all tenants of a filter for as many shards, which must not be used afterwards.
func (f *Filter) Merge(other Filter) {
	if len(other.until) > len(f.until) {
		*f, other = other, *f
	}
	for cell, until := range other.until {
		f.raise(cell, until)
	}
}

// Empty reports whether every tenant's time has passed.
func (f *Filter) Empty(now when.Instant) bool { return f.last <= seconds(now) }

// MayHave is true for a tenant that was added until after now.
func (f *Filter) MayHave(tenant string, now when.Instant) bool {
	return f.until[f.cell(tenant)] > seconds(now)
}

// Tidy gives back the memory of a filter that is Empty.
func (f *Filter) Tidy(now when.Instant) {
	if f.Empty(now) {
		f.until = nil
	}
}
