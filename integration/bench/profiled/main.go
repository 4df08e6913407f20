// Profiled stands in for weir when the benchmarks are asked for profiles. Its `run` writes them at $PROFILE_PREFIX.
package main

import (
	"context"
	"log"
	"os"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/integration/bench/internal/profile"
	"github.com/weir/weir/internal/cli"
)

func main() {
	if len(os.Args) != 2 || os.Args[1] != "run" {
		os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	ctx, stop := context.WithCancel(context.Background())
	profile.Start(os.Getenv("PROFILE_PREFIX")+"-worker", stop)
	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
