package guides

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/pflag"

	"github.com/weir/weir/integration/internal/rig"
)

// natsProgram returns the path of the command `nats`. The real one takes minutes to compile, so only the full size
// installs it, as the setup page says. Otherwise the test's own binary stands in.
func natsProgram(t *testing.T) string {
	t.Helper()
	if !rig.Full() {
		self, err := os.Executable()
		rig.Must(t, err)
		return self
	}
	bin := t.TempDir()
	install := exec.CommandContext(t.Context(), "go", "install", regexp.MustCompile(`\S+/natscli/\S+`).FindString(read(t, setup)))
	install.Env = append(os.Environ(), "GOBIN="+bin)
	out, err := install.CombinedOutput()
	rig.Must(t, rig.Want(err == nil, "%s: %v\n%s", install, err, out))
	return filepath.Join(bin, "nats")
}

// standInForNATS does the two things that the guides ask of `nats`, and refuses any other.
func standInForNATS(args []string) error {
	flags := pflag.NewFlagSet("nats", pflag.ContinueOnError)
	subjects, defaults := flags.StringSlice("subjects", nil, ""), flags.Bool("defaults", false, "")
	headers, count, acknowledged := flags.StringArrayP("header", "H", nil, ""), flags.Int("count", 1, ""), flags.BoolP("jetstream", "J", false, "")
	if err := flags.Parse(args); err != nil {
		return err
	}
	conn, err := nats.Connect(os.Getenv("NATS_URL"))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(rig.Patience()))
	if err != nil {
		return err
	}
	switch ctx := context.Background(); {
	case flags.NArg() == 3 && flags.Arg(0) == "stream" && flags.Arg(1) == "add" && *defaults:
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: flags.Arg(2), Subjects: *subjects})
	case flags.NArg() == 3 && flags.Arg(0) == "pub" && *acknowledged:
		for n := 1; n <= *count && err == nil; n++ {
			m, numbered := nats.NewMsg(flags.Arg(1)), strings.NewReplacer("{{Count}}", strconv.Itoa(n))
			m.Data = []byte(numbered.Replace(flags.Arg(2)))
			for _, header := range *headers {
				name, value, _ := strings.Cut(numbered.Replace(header), ":")
				m.Header.Add(name, value)
			}
			_, err = js.PublishMsg(ctx, m)
		}
	default:
		err = fmt.Errorf("the stand-in cannot do %q", args)
	}
	return err
}
