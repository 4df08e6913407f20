package engine

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/weir/weir/"
	engine = module + "consumer/internal/engine"
)

// imports lists, for each package that matches, a field of `go list`: Imports, or Deps for all that it links.
func imports(t *testing.T, field string, patterns ...string) map[string][]string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list", "-f", `{{.ImportPath}} {{join .` + field + ` " "}}`}, patterns...)...).Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %v: %v", patterns, err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		packages[names[0]] = names[1:]
	}
	return packages
}

func isPart(name string) bool { return path.Dir(name) == engine && path.Base(name) != "errand" }

// A part gets plain values from the contracts of the store and the broker. It cannot call them:
// each of their calls takes a context.
func TestPartsImportNoIO(t *testing.T) {
	allowed := []string{
		"cmp", "container/heap", "errors", "fmt", "hash/maphash", "iter", "maps", "math", "math/bits", "slices", "time",
		module + "leaky", module + "throttle", module + "internal/message", module + "internal/message/codec",
		module + "internal/store", module + "internal/broker",
	}
	for name, list := range imports(t, "Imports", "./...") {
		for _, imported := range list {
			if isPart(name) && !isPart(imported) && !slices.Contains(allowed, imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
}

// eachNode visits the code of the packages whose folders match.
func eachNode(t *testing.T, pattern string, visit func(file string, n ast.Node)) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(pattern, "*.go"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no files in %s: %v", pattern, err)
	}
	for _, file := range files {
		code, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for n := range ast.Preorder(code) {
			if !strings.HasSuffix(file, "_test.go") {
				visit(file, n)
			}
		}
	}
}

func TestOnlyErrandsRunBesideTheLoopAndTheyCannotNameALane(t *testing.T) {
	for _, pattern := range []string{".", "*"} {
		eachNode(t, pattern, func(file string, n ast.Node) {
			_, starts := n.(*ast.GoStmt)
			if selector, ok := n.(*ast.SelectorExpr); ok {
				starts = slices.Contains([]string{"Go", "AfterFunc"}, selector.Sel.Name)
			}
			if starts && filepath.Dir(file) != "errand" {
				t.Errorf("%s starts a goroutine", file)
			}
		})
	}
	for _, imported := range imports(t, "Imports", "./errand")[engine+"/errand"] {
		if slices.Contains([]string{"fifo", "fair", "retry"}, path.Base(imported)) {
			t.Errorf("errand imports %s", imported)
		}
	}
}

func TestPartsReadNoClock(t *testing.T) {
	eachNode(t, "*", func(file string, n ast.Node) {
		selector, ok := n.(*ast.SelectorExpr)
		if !ok || filepath.Dir(file) == "errand" {
			return
		}
		if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == "time" &&
			slices.Contains([]string{"Now", "Since", "Until", "Sleep", "After", "NewTimer", "NewTicker", "Tick"}, selector.Sel.Name) {
			t.Errorf("%s calls time.%s", file, selector.Sel.Name)
		}
	})
}

func wantNoLinks(t *testing.T, patterns []string, unwanted ...string) {
	t.Helper()
	for name, deps := range imports(t, "Deps", patterns...) {
		for _, text := range unwanted {
			if i := slices.IndexFunc(deps, func(dep string) bool { return strings.Contains(dep, text) }); i >= 0 {
				t.Errorf("%s links %s", name, deps[i])
			}
		}
	}
}

func TestTheEngineAndMessagesLinkNoClientLibrary(t *testing.T) {
	wantNoLinks(t, []string{"./...", module + "internal/message/..."}, "nats-io/", "kafka-go", "franz-go", "jackc/", module+"sinks")
}

func TestBrokersAndStoresKnowNeitherSettingsNorDoctor(t *testing.T) {
	wantNoLinks(t, []string{module + "internal/broker/...", module + "internal/store/..."}, module+"internal/config/settings", module+"internal/cli")
}
