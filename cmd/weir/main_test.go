package main

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALaterSignalForcesTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals := make(chan os.Signal, 2)
		var stopped, forced bool
		go func() {
			awaitSecond(signals, func() { stopped = true })
			forced = true
		}()
		for i, after := range []time.Duration{time.Hour, 0, echoWindow - 1, 1} {
			time.Sleep(after)
			signals <- syscall.SIGTERM
			synctest.Wait()
			if !stopped || forced != (i == 3) {
				t.Fatalf("after signal %d: stopped %t, forced %t", i+1, stopped, forced)
			}
		}
	})
}
