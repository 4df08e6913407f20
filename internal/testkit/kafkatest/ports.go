package kafkatest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// A port is reserved until the process ends, so it stays taken while its broker starts or is down. The tests of other
// packages see that from a lock on the port's byte of lockFile. Such locks do not exclude their own process.
var (
	reserved sync.Map
	lockFile = sync.OnceValues(func() (*os.File, error) {
		return os.OpenFile(filepath.Join(os.TempDir(), fmt.Sprint("weir-kafkatest-ports-", os.Getuid())), os.O_CREATE|os.O_RDWR, 0o600)
	})
)

// listenReserved picks a loopback port below the range that the system gives to outgoing connections, since those
// know of no reservation.
func listenReserved() (l net.Listener, err error) {
	file, err := lockFile()
	if err != nil {
		return nil, err
	}
	for range 1000 {
		port := 10_000 + rand.Int64N(22_000)
		if _, taken := reserved.LoadOrStore(port, true); taken {
			continue
		}
		if err = syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK, Start: port, Len: 1}); err != nil {
			continue
		}
		if l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			return l, nil
		}
	}
	return nil, fmt.Errorf("find a free port: %w", err)
}

// freeAddress reserves a port for another process to listen on.
func freeAddress() (string, error) {
	l, err := listenReserved()
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
