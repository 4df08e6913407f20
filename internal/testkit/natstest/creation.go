package natstest

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// MoveCreation restarts the server with the present as the creation time of those streams.
// That is what a lone server of version 2.12 does after a restart, an edit of the stream and another restart.
func (s *Server) MoveCreation(streams ...string) {
	s.t.Helper()
	s.Stop()
	for _, name := range streams {
		dir := filepath.Join(s.opts.StoreDir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams", name)
		if err := moveCreation(dir, name); err != nil {
			s.t.Fatalf("rewrite the description of stream %s: %v", name, err)
		}
	}
	s.Restart()
}

func moveCreation(dir, name string) error {
	file := filepath.Join(dir, server.JetStreamMetaFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var info server.FileStreamInfo
	if err := json.Unmarshal(text, &info); err != nil {
		return err
	}
	info.Created = time.Now().UTC()
	if text, err = json.Marshal(info); err != nil {
		return err
	}
	key := sha256.Sum256([]byte(name))
	sum, err := highwayhash.New64(key[:])
	if err != nil {
		return err
	}
	sum.Write(text)
	return errors.Join(os.WriteFile(file, text, 0o600),
		os.WriteFile(filepath.Join(dir, server.JetStreamMetaFileSum), hex.AppendEncode(nil, sum.Sum(nil)), 0o600))
}
