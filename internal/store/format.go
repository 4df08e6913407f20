package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policy"
)

// FirstFormat is what every release reads, and where every pool starts. It is also the Format of
// every Definition, which the first release compares with its own.
const FirstFormat = 1

// SecondFormat holds every record and rule that was added after the first release.
const SecondFormat = 2

// Format is one step in what a pool may store: new records, or new features of rules.
type Format struct {
	// Adds names it for operators, such as "sending hours".
	Adds string
	// NeededBy reports whether a build without this format would misread the rule. It is nil if
	// no rule can need the format.
	NeededBy func(policy.Rule) bool
}

// Formats lists those that follow FirstFormat, in order. It only ever grows at its end.
type Formats []Format

// Known returns the formats that this build reads. docs/compatibility.md says how to add one.
func Known() Formats {
	return Formats{
		{Adds: "the fields and limits that the first release lacks", NeededBy: policy.Rule.BeyondFirstRelease},
	}
}

// Newest is the number of the last format.
func (fs Formats) Newest() int { return FirstFormat + len(fs) }

// Needed returns the least format in which the rules can be stored.
func (fs Formats) Needed(rules []policy.Rule) int {
	for i, f := range slices.Backward(fs) {
		if f.NeededBy != nil && slices.ContainsFunc(rules, func(r policy.Rule) bool { return !r.Deleted && f.NeededBy(r) }) {
			return FirstFormat + i + 1
		}
	}
	return FirstFormat
}

// The refusals that keep the builds of one pool from misreading each other. Nothing was stored.
var (
	// ErrNewerPool refuses a build that cannot read the pool's format. It may look, and delete the
	// pool, but not join or edit it.
	ErrNewerPool = errors.New("the pool is newer than this build")
	// ErrOlderWorkers refuses a rule that some worker of the pool could not read.
	ErrOlderWorkers = errors.New("the pool has older workers")
)

// CheckPool returns an ErrNewerPool unless the pool's format is among fs.
func (fs Formats) CheckPool(format int) error {
	if format <= fs.Newest() {
		return nil
	}
	return fmt.Errorf("%w: it uses format %d, and this release of Weir reads only up to format %d: upgrade this worker or command",
		ErrNewerPool, format, fs.Newest())
}

// OlderWorkers returns the ErrOlderWorkers that names those who cannot read one of fs.
func (fs Formats) OlderWorkers(format int, older []WorkerInfo) error {
	names := make([]string, len(older))
	for i, w := range older {
		names[i] = fmt.Sprintf("%s (%s)", w.Name, w.Version)
	}
	return fmt.Errorf("%w: the rule needs format %d (%s), so first upgrade or stop %s",
		ErrOlderWorkers, format, fs[format-FirstFormat-1].Adds, strings.Join(names, ", "))
}
