// Package integration tests the built binary against real servers.
//
// The tests are short by default. With WEIR_TEST_FULL=1 the same tests run at full size, and hold
// memory and timing to the figures that need an idle machine.
package integration

import (
	"testing"

	"github.com/weir/weir/integration/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
