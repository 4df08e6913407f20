// Actor plays the benchmarks' NATS server and baselines, one to a process.
//
//	actor nats-server DIR
//	actor nats-copy URL SOURCE TARGET COUNT | kafka-copy BROKERS SOURCE TARGET COUNT
//	actor nats-forward URL SOURCE ENDPOINT COUNT
//	actor nats-throttle URL SOURCE TARGET RATE
//
// It prints one line when it is ready, with a server's address, and ends when its input closes.
// A server writes profiles at $PROFILE_PREFIX, if that is set.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/weir/weir/integration/bench/internal/profile"
)

// window is how many publishes a baseline has in flight.
const window = 4096

func main() {
	baselines := map[string]func(address, source, target string, n int){
		"nats-copy": copyNATS, "kafka-copy": copyKafka, "nats-forward": forwardNATS, "nats-throttle": throttleNATS,
	}
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "nats-server":
		if prefix := os.Getenv("PROFILE_PREFIX"); prefix != "" {
			profile.Start(prefix+"-server", func() {})
		}
		fmt.Println(serveNATS(args[1]))
	case len(args) == 5 && baselines[args[0]] != nil:
		go baselines[args[0]](args[1], args[2], args[3], must(strconv.Atoi(args[4])))
		fmt.Println("started")
	default:
		log.Fatalf("unknown role or arguments: %q", args)
	}
	must(io.Copy(io.Discard, os.Stdin))
}

func serveNATS(dir string) string {
	s := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
		JetStream: true, StoreDir: dir, JetStreamMaxStore: 1 << 40,
	}))
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		log.Fatal("the NATS server did not start")
	}
	return s.ClientURL()
}

// check ends the process at any error: a baseline that met one has measured nothing.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
