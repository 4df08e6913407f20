// Package guides follows each page of docs/guides in a shell, word for word, on servers of its own.
//
// A block marked sh is run once, and each of its commands must succeed. A block marked console is one command that
// only looks, and what it prints. That is repeated until it prints those words, in which … stands for any text.
package guides

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
)

const directory = "../../docs/guides/"

// setup is the page that installs and starts the servers, which a test has already.
const setup = "setup.md"

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "nats" {
		if err := standInForNATS(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, "nats:", err)
			os.Exit(1)
		}
		return
	}
	rig.Main(m)
}

func TestEachGuideWorks(t *testing.T) {
	pages, err := os.ReadDir(directory)
	rig.Must(t, err)
	pages = slices.DeleteFunc(pages, func(page os.DirEntry) bool { return page.Name() == setup })
	rig.Must(t, rig.Want(len(pages) > 0, "there are no guides"))
	nats := natsProgram(t)
	for _, page := range pages {
		t.Run(page.Name(), func(t *testing.T) {
			t.Parallel()
			follow(t, startShell(t, nats), read(t, page.Name()))
		})
	}
}

func read(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(directory + page)
	rig.Must(t, err)
	return string(text)
}

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	// A command goes on in each line that begins with "> ".
	prompted = regexp.MustCompile(`(?s)\A\$ ([^\n]*\n(?:> [^\n]*\n)*)(.+)`)
)

func follow(t *testing.T, sh *shell, page string) {
	looks := 0
	for _, block := range fenced.FindAllStringSubmatch(sh.addresses.Replace(page), -1) {
		kind, text := block[1], block[2]
		if kind == "sh" {
			_, err := sh.run(text)
			rig.Must(t, err)
			continue
		}
		look := prompted.FindStringSubmatch(text)
		rig.Must(t, rig.Want(kind == "console" && look != nil, "this block cannot be followed:\n%s", block[0]))
		command := strings.ReplaceAll(look[1], "\n> ", "\n")
		want := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(words(look[2])), "…", ".*") + "$")
		var printed string
		rig.Await(t, "the output of "+text, func() (err error) {
			if printed, err = sh.run(command); err != nil {
				return err
			}
			return rig.Want(want.MatchString(words(printed)), "it is:\n%s", printed)
		})
		t.Logf("$ %s%s", command, printed)
		looks++
	}
	rig.Check(t, rig.Want(looks > 0, "the guide shows no result"))
	rig.Await(t, "what the guide started to end", func() error {
		running, err := sh.run("jobs -r")
		rig.Must(t, err)
		return rig.Want(running == "", "these still run:\n%s", running)
	})
}

var rule = regexp.MustCompile(`-{3,}`)

// words leaves out what depends on the width of a table's columns.
func words(text string) string {
	return strings.Join(strings.Fields(rule.ReplaceAllString(text, "---")), " ")
}
