// Weir throttles a message queue per tenant. See `weir --help`.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/weir/weir/internal/cli"
)

func main() {
	os.Exit(cli.Main(untilSignal(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// untilSignal returns a context that ends at the first SIGINT or SIGTERM. A second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(1)
	}()
	return ctx
}
