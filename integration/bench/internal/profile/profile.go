// Package profile lets the benchmarks profile their processes by signal.
package profile

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
)

// Start profiles the process into PREFIX-PID.1.cpu.prof and PREFIX-PID.heap.prof. SIGUSR1 ends the CPU profile and
// begins the next, .2.cpu.prof. SIGTERM ends both, and then done is called: so the heap is still a working one's.
func Start(prefix string, done func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM, os.Interrupt)
	go func() {
		defer done()
		if err := write(fmt.Sprintf("%s-%d", prefix, os.Getpid()), signals); err != nil {
			log.Fatal(err)
		}
	}()
}

func write(prefix string, signals <-chan os.Signal) error {
	for number, again := 1, true; again; number++ {
		cpu, err := os.Create(fmt.Sprintf("%s.%d.cpu.prof", prefix, number))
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
