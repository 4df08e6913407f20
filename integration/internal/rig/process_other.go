//go:build !linux

package rig

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
)

// dieWithTest leaves it to the test's cleanup: only Linux can tie a process to its parent.
func dieWithTest() *syscall.SysProcAttr { return nil }

func peakRSS(pid int) (kibibytes int64, err error) {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return 0, err
	}
	_, err = fmt.Sscan(string(out), &kibibytes)
	return kibibytes, err
}
