package kafka

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
)

// exchange is one request on its way through a relay.
type exchange struct {
	broker   int
	clientID string
	// request has its type and version, and is empty until decode.
	request kmsg.Request
	body    []byte
	// forward returns the broker's answer, or nil if it hung up. hangUp closes the client's side alone.
	forward func() []byte
	hangUp  func()
	ended   <-chan struct{}
}

// handler returns the answer that the client gets, or nil to hang up.
type handler func(*exchange) []byte

// relay stands before one listener of a broker. Unlike a proxy of bytes, it knows Kafka's requests apart.
// Like a broker, it takes one request of a connection at a time.
type relay struct {
	address string
	open    atomic.Int64
}

func startRelay(t *testing.T, broker int, server string, handle handler) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	r := &relay{address: listener.Addr().String()}
	ctx, end := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() {
				r.open.Add(1)
				defer r.open.Add(-1)
				serve(ctx, client, broker, server, handle)
			})
		}
	})
	t.Cleanup(func() {
		end()
		listener.Close()
		running.Wait()
	})
	return r
}

func serve(ctx context.Context, client net.Conn, broker int, address string, handle handler) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { client.Close(); server.Close() })()
	for frame := readFrame(client); frame != nil; frame = readFrame(client) {
		x := parseRequest(frame)
		x.broker, x.ended, x.hangUp = broker, ctx.Done(), func() { client.Close() }
		x.forward = func() []byte {
			if !writeFrame(server, frame) {
				return nil
			}
			return readFrame(server)
		}
		if answer := handle(x); answer == nil || !writeFrame(client, answer) {
			return
		}
	}
}

func readFrame(r io.Reader) []byte {
	var size uint32
	if binary.Read(r, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil
	}
	return frame
}

func writeFrame(w io.Writer, frame []byte) bool {
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	return err == nil
}

func parseRequest(frame []byte) *exchange {
	r := kbin.Reader{Src: frame}
	x := &exchange{request: kmsg.RequestForKey(r.Int16())}
	x.request.SetVersion(r.Int16())
	r.Int32() // correlation id
	if id := r.NullableString(); id != nil {
		x.clientID = *id
	}
	if x.request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	x.body = r.Src
	return x
}

// await reports whether the event came before the relay's end.
func (x *exchange) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-x.ended:
		return false
	}
}
