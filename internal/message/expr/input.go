package expr

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"github.com/weir/weir/internal/message/delivery"
)

// Content is the headers and body of a message or an answer.
type Content struct {
	Headers []delivery.Header
	Body    []byte

	// These are made when an expression first uses them.
	byName map[string]string
	json   any
}

// Input is what expressions see. Several can run on it, one at a time, and a body is parsed once for all.
type Input struct {
	Content
	Key            []byte
	Subject, Topic string
	// Time is in Unix nanoseconds.
	Time int64

	Status int
	Answer Content
}

func messageVariables() []cel.EnvOption {
	return []cel.EnvOption{
		cel.Variable("json", cel.DynType), cel.Variable("body", cel.StringType),
		cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)), cel.Variable("key", cel.StringType),
		cel.Variable("subject", cel.StringType), cel.Variable("topic", cel.StringType), cel.Variable("time", cel.TimestampType),
	}
}

func answerVariables() []cel.EnvOption {
	return []cel.EnvOption{
		cel.Variable("answer.json", cel.DynType), cel.Variable("answer.body", cel.StringType),
		cel.Variable("answer.headers", cel.MapType(cel.StringType, cel.StringType)), cel.Variable("answer.status", cel.IntType),
	}
}

type activation Input

func (*activation) Parent() cel.Activation { return nil }

func (in *activation) ResolveName(name string) (any, bool) {
	content := &in.Content
	if rest, ok := strings.CutPrefix(name, "answer."); ok {
		content, name = &in.Answer, rest
	}
	switch name {
	case "json":
		if content.json == nil {
			content.json, _ = parseJSON(JSONText(content.Body))
		}
		return content.json, true
	case "body":
		return asString(content.Body), true
	case "headers":
		return content.headersByName(), true
	case "key":
		return asString(in.Key), true
	case "subject":
		return types.String(in.Subject), true
	case "topic":
		return types.String(in.Topic), true
	case "time":
		return types.Timestamp{Time: time.Unix(0, in.Time).UTC()}, true
	case "status":
		return types.Int(in.Status), true
	}
	return nil, false
}

func asString(b []byte) types.String { return types.String(unsafe.String(unsafe.SliceData(b), len(b))) }

// headersByName keeps the first of each name.
func (c *Content) headersByName() map[string]string {
	if c.byName == nil {
		c.byName = make(map[string]string, len(c.Headers))
		for i := len(c.Headers) - 1; i >= 0; i-- {
			c.byName[strings.ToLower(c.Headers[i].Name)] = string(asString(c.Headers[i].Value))
		}
	}
	return c.byName
}

// JSONText drops what may come before a body's JSON: a schema registry's zero byte and id of
// four bytes, any of which can look like JSON, or a byte order mark.
func JSONText(body []byte) []byte {
	if len(body) > 5 && body[0] == 0 {
		return body[5:]
	}
	return bytes.TrimPrefix(body, []byte("\ufeff"))
}

// parseJSON gives null beside an error.
func parseJSON(text []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil || value == nil {
		return types.NullValue, err
	}
	return withNumbers(value), nil
}

// withNumbers keeps whole numbers exact, since a long id does not survive a float64.
func withNumbers(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			v[key] = withNumbers(item)
		}
	case []any:
		for i, item := range v {
			v[i] = withNumbers(item)
		}
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			n, _ := v.Float64() // infinite if too large
			return n
		}
		if n, err := v.Int64(); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n
		}
		return string(v)
	}
	return value
}
