// Package version names the build.
package version

import "runtime/debug"

// release is set by the linker in `make build` and `make dist`.
var release string

// String returns the release, else what the Go tool recorded, else "dev".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
