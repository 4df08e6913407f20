// Profiled stands in for weir when the benchmarks are asked for profiles.
//
// Its `run` writes $PROFILE_PREFIX-PID.cpu.prof and .heap.prof. SIGUSR1 starts the CPU profile
// anew. SIGTERM ends both before the worker stops, so that the heap is still a working one's.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/cli"
)

func main() {
	if len(os.Args) != 2 || os.Args[1] != "run" {
		os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM, os.Interrupt)
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		if err := profile(fmt.Sprintf("%s-%d", os.Getenv("PROFILE_PREFIX"), os.Getpid()), signals); err != nil {
			log.Fatal(err)
		}
	}()
	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func profile(prefix string, signals <-chan os.Signal) error {
	for again := true; again; {
		cpu, err := os.Create(prefix + ".cpu.prof")
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(cpu); err != nil {
			return err
		}
		again = <-signals == syscall.SIGUSR1
		pprof.StopCPUProfile()
		if err := cpu.Close(); err != nil {
			return err
		}
	}
	heap, err := os.Create(prefix + ".heap.prof")
	if err != nil {
		return err
	}
	runtime.GC()
	return errors.Join(pprof.WriteHeapProfile(heap), heap.Close())
}
