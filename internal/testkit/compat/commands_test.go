package compat

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/cli"
	"github.com/weir/weir/internal/cli/demo"
	"github.com/weir/weir/internal/cli/whatif"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/store"
)

// weir runs a command that must succeed, and returns its output.
func weir(t *testing.T, args ...string) []byte {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if cli.Main(t.Context(), args, strings.NewReader(""), &stdout, &stderr) != 0 {
		t.Fatalf("weir %s: %s%s", strings.Join(args, " "), &stdout, &stderr)
	}
	return stdout.Bytes()
}

var (
	helpSection = regexp.MustCompile(`(?m)^(Aliases|Available Commands|Flags):\n((?:.+\n)+)`)
	helpCommand = regexp.MustCompile(`(?m)^  (\S+)`)
	helpFlag    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?`)
)

func TestCommandsAndFlags(t *testing.T) { wantListed(t, "names/commands", commandsUnder(t)) }

func commandsUnder(t *testing.T, path ...string) []string {
	command := strings.TrimSpace("weir " + strings.Join(path, " "))
	lines := []string{command}
	help := string(weir(t, append(slices.Clone(path), "--help")...))
	for _, section := range helpSection.FindAllStringSubmatch(help, -1) {
		switch title, text := section[1], section[2]; title {
		case "Aliases":
			for _, alias := range strings.Split(strings.TrimSpace(text), ", ")[1:] {
				lines = append(lines, command+", or "+alias)
			}
		case "Flags":
			lines = append(lines, flagsIn(command, text)...)
		default:
			for _, sub := range helpCommand.FindAllStringSubmatch(text, -1) {
				if sub[1] != "help" && sub[1] != "completion" { // cobra's own
					lines = append(lines, commandsUnder(t, append(slices.Clone(path), sub[1])...)...)
				}
			}
		}
	}
	return lines
}

func flagsIn(command, text string) (lines []string) {
	for _, match := range helpFlag.FindAllStringSubmatch(text, -1) {
		short, long, value := match[1], match[2], match[3]
		if long == "--help" {
			continue
		}
		if value != "" {
			value = " VALUE"
		}
		if lines = append(lines, command+" "+long+value); short != "" {
			lines = append(lines, command+" "+long+", or "+short)
		}
	}
	return lines
}

// TestJSONOutput lists the outer shape of what commands print, and all fields of what the API does not have.
func TestJSONOutput(t *testing.T) {
	loadPool(t, currentPool)
	var lines []string
	for _, command := range []string{
		"version", "migrate", "doctor", "top --once", "tenant list", "tenant usage", "dlq list",
		"limit list", "limit history", "plan list",
	} {
		out := weir(t, append(strings.Fields(command), "--json")...)
		if bytes.HasPrefix(out, []byte("[")) {
			lines = append(lines, command+" []")
			continue
		}
		for _, key := range keysOf(t, out) {
			lines = append(lines, command+" ."+key)
		}
	}
	wantListed(t, "names/json-output", slices.Concat(lines,
		jsonFields("doctor .findings[]", reflect.TypeFor[finding.Finding]()),
		jsonFields("simulate ", reflect.TypeFor[whatif.Report]()),
		jsonFields("pool set ", reflect.TypeFor[store.Definition]()),
		jsonFields("demo ", reflect.TypeOf((*demo.Receiver).Tallies).Out(0)),
	))
}

func keysOf(t *testing.T, object []byte) []string {
	var fields map[string]json.RawMessage
	ok(t, json.Unmarshal(object, &fields))
	return slices.Collect(maps.Keys(fields))
}

func jsonFields(at string, of reflect.Type) (lines []string) {
	switch kind := of.Kind(); {
	case kind == reflect.Pointer:
		return jsonFields(at, of.Elem())
	case of.Implements(reflect.TypeFor[json.Marshaler]()), of.Implements(reflect.TypeFor[interface{ MarshalText() ([]byte, error) }]()):
		return []string{at}
	case kind == reflect.Slice, kind == reflect.Array:
		return jsonFields(at+"[]", of.Elem())
	case kind == reflect.Map:
		return jsonFields(at+".*", of.Elem())
	case kind != reflect.Struct:
		return []string{at}
	}
	for field := range of.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			lines = append(lines, jsonFields(at, field.Type)...)
		case name == "" && field.IsExported():
			lines = append(lines, jsonFields(at+"."+field.Name, field.Type)...)
		case name != "" && name != "-":
			lines = append(lines, jsonFields(at+"."+name, field.Type)...)
		}
	}
	return lines
}
