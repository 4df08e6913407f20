package kafkatest

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
)

//go:embed pom.xml
var pom []byte

const copyJars = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

// jars returns the directory of Apache Kafka's jars in the user's cache. Maven fills it the first time.
var jars = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(pom)
	home := filepath.Join(cache, "weir", fmt.Sprintf("kafka-%x", sum[:6]))
	if err := os.MkdirAll(home, 0o755); err != nil {
		return "", err
	}
	// Several packages' tests run at once.
	lock, err := os.Open(home)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	dir := filepath.Join(home, "jars")
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, download(home, dir)
})

func download(home, dir string) error {
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.WriteFile(filepath.Join(home, "pom.xml"), pom, 0o644)); err != nil {
		return err
	}
	mvn := exec.Command("mvn", "--batch-mode", "--quiet", copyJars, "-DoutputDirectory="+partial)
	mvn.Dir = home
	if out, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("get Apache Kafka with Maven (make programs installs Maven and Java): %w\n%s", err, out)
	}
	return os.Rename(partial, dir)
}

// quickStart suits a short life on few cores.
var quickStart = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"}

// java runs a class. The directory of classes, if there is one, is searched after Kafka's jars.
func java(flags []string, classes, class string, args ...string) (*exec.Cmd, error) {
	dir, err := jars()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "*")
	if classes != "" {
		path += string(filepath.ListSeparator) + classes
	}
	common := []string{"-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", path, class}
	return exec.Command("java", slices.Concat(flags, common, args)...), nil
}

// Tool returns a command that runs one of Kafka's own programs, such as org.apache.kafka.tools.TopicCommand.
func Tool(t testing.TB, class string, args ...string) *exec.Cmd {
	t.Helper()
	cmd, err := java(append([]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, quickStart...), "", class, args...)
	if err != nil {
		t.Fatal(err)
	}
	return cmd
}
