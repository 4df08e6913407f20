// Weir throttles a message queue per tenant. See `weir --help`.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weir/weir/internal/cli"
)

// echoWindow is how long further signals count as the first: `timeout` signals both its child and the group.
const echoWindow = 500 * time.Millisecond

func main() {
	os.Exit(cli.Main(untilSignal(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// untilSignal returns a context that ends at the first SIGINT or SIGTERM. A later one ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		awaitSecond(signals, cancel)
		time.AfterFunc(time.Second, func() { os.Exit(1) }) // standard error may be blocked
		fmt.Fprintln(os.Stderr, "weir: second signal: exiting at once")
		os.Exit(1)
	}()
	return ctx
}

// awaitSecond calls stop at the first signal, and returns at the next that is no echo of it.
func awaitSecond(signals <-chan os.Signal, stop func()) {
	<-signals
	first := time.Now()
	stop()
	for range signals {
		if time.Since(first) >= echoWindow {
			return
		}
	}
}
