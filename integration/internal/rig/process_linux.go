package rig

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// dieWithTest ends a process even if the test's own is killed or times out, when no cleanup runs.
func dieWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// peakRSS avoids the exit status's figure, which starts at the size of the parent.
func peakRSS(pid int) (kibibytes int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes, err
}
