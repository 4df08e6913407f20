// Package expr compiles and runs the CEL expressions that read a message, or an endpoint's answer to it.
package expr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

const (
	maxLength = 4096
	maxDepth  = 64
	// maxSteps bounds one run. A clock would make a message's tenant depend on how busy the machine is.
	maxSteps = 1_000_000
)

// ErrTooCostly is the error of a run that was cut off.
var ErrTooCostly = errors.New("the expression was cut off after a million steps")

var messageEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(slices.Concat(messageVariables(), functions(), []cel.EnvOption{
		cel.ParserExpressionSizeLimit(maxLength), cel.ParserRecursionLimit(maxDepth), cel.EnableMacroCallTracking(),
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), cel.EnableIdentifierEscapeSyntax(),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()),
		// Later encoders have functions named json.*, which would hide the variable.
		ext.Strings(), ext.Math(), ext.Bindings(), ext.Encoders(ext.EncodersVersion(0)),
	})...)
})

var answerEnv = sync.OnceValues(func() (*cel.Env, error) {
	env, err := messageEnv()
	if err != nil {
		return nil, err
	}
	return env.Extend(answerVariables()...)
})

// Use says what an expression sees, and what it has to give.
type Use struct {
	// Answer lets it see the answer beside the message.
	Answer bool
	// Number asks for a number, or its digits.
	Number bool
	// Words, if set, are all that it may give, in any case, beside nothing.
	Words []string
}

// Program is a checked expression. It is safe for concurrent use.
type Program struct {
	program   cel.Program
	variables []string
	canonical string
}

// Compile checks text. Its errors say where the mistake is.
func Compile(text string, use Use) (*Program, error) {
	switch {
	case strings.TrimSpace(text) == "":
		return nil, errors.New("cel: needs an expression, as in cel:json.account.id")
	case len(text) > maxLength:
		return nil, fmt.Errorf("the expression is longer than %d bytes", maxLength)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return nil, errors.New("the expression is not printable text")
	}
	env, err := messageEnv()
	if use.Answer {
		env, err = answerEnv()
	}
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, mistake(first.Location, strings.TrimSuffix(first.Message, " (in container '')"))
	}
	if err := use.check(checked.NativeRep(), checked.NativeRep().Expr()); err != nil {
		return nil, err
	}
	if err := checkGrowth(checked.NativeRep()); err != nil {
		return nil, err
	}
	p := &Program{variables: variablesOf(checked.NativeRep())}
	if p.canonical, err = cel.AstToString(checked); err != nil {
		p.canonical = text
	}
	p.program, err = env.Program(checked, cel.EvalOptions(cel.OptOptimize), cel.CostTracking(steps{}), cel.CostLimit(maxSteps))
	if err != nil {
		return nil, fmt.Errorf("the expression cannot run: %w", err)
	}
	return p, nil
}

func mistake(at common.Location, what string) error {
	what = strings.Join(strings.Fields(what), " ")
	if at.Line() > 1 {
		return fmt.Errorf("line %d, column %d of the expression: %.200s", at.Line(), at.Column()+1, what)
	}
	return fmt.Errorf("column %d of the expression: %.200s", max(at.Column(), 0)+1, what)
}

// check looks at each result that e can have, as far as that is known before a run.
func (use Use) check(tree *ast.AST, e ast.Expr) error {
	if e.Kind() == ast.CallKind && e.AsCall().FunctionName() == operators.Conditional {
		branches := e.AsCall().Args()[1:]
		if err := use.check(tree, branches[0]); err != nil {
			return err
		}
		return use.check(tree, branches[1])
	}
	at, gives := tree.SourceInfo().GetStartLocation(e.ID()), tree.GetType(e.ID())
	if gives.TypeName() == types.OptionalType.TypeName() {
		gives = gives.Parameters()[0]
	}
	fits, wanted := []types.Kind{types.DynKind, types.NullTypeKind, types.StringKind}, "one of "+strings.Join(use.Words, ", ")
	switch {
	case use.Number:
		fits, wanted = append(fits, types.IntKind, types.UintKind, types.DoubleKind), "a number"
	case use.Words == nil:
		fits, wanted = append(fits, types.IntKind, types.UintKind, types.DoubleKind, types.BoolKind, types.BytesKind), "text or a number"
	}
	if !slices.Contains(fits, gives.Kind()) {
		return mistake(at, fmt.Sprintf("it gives %s, and not %s", cel.FormatCELType(gives), wanted))
	}
	if e.Kind() == ast.LiteralKind && use.Words != nil {
		word, _ := text(e.AsLiteral())
		if _, ok := use.Word(word); !ok {
			return mistake(at, fmt.Sprintf("%.40q is not %s", word, wanted))
		}
	}
	return nil
}

// Word returns the one of Words that text spells, or "" for none. It is not ok if text spells something else.
func (use Use) Word(text string) (word string, ok bool) {
	text = strings.TrimSpace(text)
	for _, word := range use.Words {
		if strings.EqualFold(word, text) {
			return word, true
		}
	}
	return "", text == ""
}

// checkGrowth refuses the calls with which a message could make text of the square of its size.
// Steps are counted after a call, which is too late for that.
func checkGrowth(tree *ast.AST) (err error) {
	written := func(e ast.Expr) bool { return e.Kind() == ast.LiteralKind || e.Kind() == ast.ListKind }
	ast.PreOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.CallKind || !e.AsCall().IsMemberFunction() {
			return
		}
		call := e.AsCall()
		inserted, ok := map[string]int{"replace": 1, "join": 0}[call.FunctionName()]
		if ok && inserted < len(call.Args()) && !written(call.Target()) && !written(call.Args()[inserted]) {
			err = mistake(tree.SourceInfo().GetStartLocation(e.ID()), call.FunctionName()+" needs a literal, either before it or as the text that it puts in")
		}
	}))
	return err
}

// variablesOf leaves out the names that the expression also gives to variables of its own.
func variablesOf(tree *ast.AST) []string {
	var used, own []string
	ast.PreOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind {
			own = append(own, e.AsComprehension().IterVar(), e.AsComprehension().AccuVar())
		} else if reference := tree.ReferenceMap()[e.ID()]; reference != nil && reference.Name != "" {
			used = append(used, reference.Name)
		}
	}))
	return slices.DeleteFunc(used, func(name string) bool { return slices.Contains(own, name) })
}

// Reads reports whether the expression uses a variable, such as key or answer.json.
func (p *Program) Reads(variable string) bool { return slices.Contains(p.variables, variable) }

// Same reports whether two expressions differ only in spaces, quotes, brackets and comments.
func (p *Program) Same(other *Program) bool { return p.canonical == other.canonical }

// Run returns the result as text, which is empty for null. It may share the memory of the input.
func (p *Program) Run(in *Input) (string, error) {
	result, _, err := p.program.Eval((*activation)(in))
	if _, cut := errors.AsType[interpreter.EvalCancelledError](err); cut {
		return "", ErrTooCostly
	}
	if err != nil {
		return "", err
	}
	return text(result)
}

func text(value ref.Val) (string, error) {
	switch v := value.(type) {
	case *types.Optional:
		if !v.HasValue() {
			return "", nil
		}
		return text(v.GetValue())
	case types.Null:
		return "", nil
	case types.String:
		return string(v), nil
	case types.Bytes:
		return string(v), nil
	case types.Double:
		return strconv.FormatFloat(float64(v), 'f', -1, 64), nil
	case types.Int, types.Uint, types.Bool:
		return fmt.Sprint(v.Value()), nil
	}
	return "", fmt.Errorf("it gives a %s, and not text or a number", value.Type().TypeName())
}
