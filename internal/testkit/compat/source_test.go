package compat

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/config/settings"
)

// parsePackage reads a package of this module, without its tests.
func parsePackage(t *testing.T, dir string) (files []*ast.File) {
	paths, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
	ok(t, err)
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			ok(t, err)
			files = append(files, file)
		}
	}
	return files
}

// literals returns the strings written anywhere in node.
func literals(node ast.Node) (texts []string) {
	for n := range ast.Preorder(node) {
		if literal, is := n.(*ast.BasicLit); is && literal.Kind == token.STRING {
			text, _ := strconv.Unquote(literal.Value) // the parser has checked it
			texts = append(texts, text)
		}
	}
	return texts
}

func TestGoNames(t *testing.T) {
	var lines []string
	for _, dir := range []string{"throttle", "leaky", "sinks", "consumer", "consumer/consumertest"} {
		own := declaredIn(t, dir)
		if dir == "sinks" {
			own = withAliased(t, own)
		}
		for _, line := range own {
			lines = append(lines, dir+": "+line)
		}
	}
	wantListed(t, "names/go", lines)
}

func declaredIn(t *testing.T, dir string) (lines []string) {
	for _, file := range parsePackage(t, dir) {
		dropParameterNames(file)
		for _, decl := range file.Decls {
			lines = append(lines, declared(decl)...)
		}
	}
	return lines
}

// withAliased puts, for each name that sinks takes from package delivery, its declaration there. The rest of that package is internal.
func withAliased(t *testing.T, own []string) []string {
	var taken []string
	for _, file := range parsePackage(t, "sinks") {
		for n := range ast.Preorder(file) {
			if spec, is := n.(*ast.TypeSpec); is && types.ExprString(spec.Type) == "delivery."+spec.Name.Name {
				taken = append(taken, spec.Name.Name)
			} else if spec, is := n.(*ast.ValueSpec); is && spec.Values != nil && types.ExprString(spec.Values[0]) == "delivery."+spec.Names[0].Name {
				taken = append(taken, spec.Names[0].Name)
			}
		}
	}
	own = slices.DeleteFunc(own, func(line string) bool { return strings.Contains(line, "= delivery.") })
	name := regexp.MustCompile(`^\w+ \(?\*?(\w+)`)
	for _, line := range declaredIn(t, "internal/message/delivery") {
		if slices.Contains(taken, name.FindStringSubmatch(line)[1]) {
			own = append(own, line)
		}
	}
	return own
}

// dropParameterNames leaves the part of each signature that a caller depends on.
func dropParameterNames(file *ast.File) {
	for n := range ast.Preorder(file) {
		if signature, is := n.(*ast.FuncType); is {
			signature.Params, signature.Results = unnamed(signature.Params), unnamed(signature.Results)
		}
	}
}

func unnamed(fields *ast.FieldList) *ast.FieldList {
	if fields == nil {
		return nil
	}
	bare := new(ast.FieldList)
	for _, field := range fields.List {
		for range max(len(field.Names), 1) {
			bare.List = append(bare.List, &ast.Field{Type: field.Type})
		}
	}
	return bare
}

func declared(decl ast.Decl) (lines []string) {
	if function, is := decl.(*ast.FuncDecl); is {
		return declaredFunc(function)
	}
	group := decl.(*ast.GenDecl)
	var kind string // a constant without a value repeats the one above it
	for i, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			lines = append(lines, declaredType(spec)...)
		case *ast.ValueSpec:
			if spec.Type != nil || spec.Values != nil {
				kind = typeAndValue(spec)
			}
			for _, name := range spec.Names {
				if name.IsExported() {
					lines = append(lines, fmt.Sprintf("%s %s%s", group.Tok, name, strings.ReplaceAll(kind, "iota", strconv.Itoa(i))))
				}
			}
		}
	}
	return lines
}

func typeAndValue(spec *ast.ValueSpec) (text string) {
	if spec.Type != nil {
		text = " " + types.ExprString(spec.Type)
	}
	for _, value := range spec.Values {
		text += " = " + types.ExprString(value)
	}
	return text
}

func declaredFunc(f *ast.FuncDecl) []string {
	exported, receiver := f.Name.IsExported(), ""
	if f.Recv != nil {
		receiver = types.ExprString(f.Recv.List[0].Type)
		exported = exported && token.IsExported(strings.TrimPrefix(receiver, "*"))
		receiver = "(" + receiver + ") "
	}
	if !exported {
		return nil
	}
	signature := strings.TrimPrefix(types.ExprString(f.Type), "func")
	return []string{"func " + receiver + f.Name.Name + typeParameters(f.Type.TypeParams) + signature}
}

// declaredType gives a struct a line for each field, so that it can grow. An interface is one line,
// since another method would break those who implement it.
func declaredType(spec *ast.TypeSpec) []string {
	if !spec.Name.IsExported() || spec.Assign.IsValid() && strings.HasPrefix(types.ExprString(spec.Type), "delivery.") {
		return nil
	}
	head := "type " + spec.Name.Name + typeParameters(spec.TypeParams)
	structure, is := spec.Type.(*ast.StructType)
	if !is {
		return []string{head + " " + types.ExprString(spec.Type)}
	}
	lines := []string{head + " struct"}
	for _, field := range structure.Fields.List {
		if field.Names == nil {
			lines = append(lines, head+" struct, embeds "+types.ExprString(field.Type))
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, fmt.Sprintf("%s struct, %s %s", head, name, types.ExprString(field.Type)))
			}
		}
	}
	return lines
}

func typeParameters(list *ast.FieldList) string {
	if list == nil {
		return ""
	}
	var each []string
	for _, field := range list.List {
		for _, name := range field.Names {
			each = append(each, name.Name+" "+types.ExprString(field.Type))
		}
	}
	return "[" + strings.Join(each, ", ") + "]"
}

func TestVariables(t *testing.T) { wantListed(t, "names/variables", settings.Names()) }

func TestRuleFileColumns(t *testing.T) {
	kinds := map[string]string{"columnNames": "column", "aliases": "alias"}
	var lines []string
	for _, file := range parsePackage(t, "internal/cli/rulefile") {
		for n := range ast.Preorder(file) {
			if spec, is := n.(*ast.ValueSpec); is && kinds[spec.Names[0].Name] != "" {
				for _, text := range literals(spec) {
					lines = append(lines, kinds[spec.Names[0].Name]+" "+text)
				}
			}
		}
	}
	wantListed(t, "names/rule-file", lines)
}

// TestSinkHeaders covers all sinks. A name that ends in a hyphen is a prefix.
func TestSinkHeaders(t *testing.T) {
	header := regexp.MustCompile(`^(Weir-[\w-]+|Idempotency-Key)$`)
	var lines []string
	for _, file := range parsePackage(t, "sinks") {
		for _, text := range literals(file) {
			if header.MatchString(text) {
				lines = append(lines, text)
			}
		}
	}
	wantListed(t, "names/sink-headers", lines)
}
