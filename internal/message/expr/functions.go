package expr

import (
	"net/url"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// functions are those that messages need and CEL lacks.
func functions() []cel.EnvOption {
	return []cel.EnvOption{
		cel.Function("parseJSON", cel.Overload("parse_json", []*cel.Type{cel.StringType}, cel.DynType, onText(fromJSON))),
		cel.Function("bigEndian",
			cel.Overload("big_endian_string", []*cel.Type{cel.StringType}, cel.IntType, onText(bigEndian)),
			cel.Overload("big_endian_bytes", []*cel.Type{cel.BytesType}, cel.IntType, onText(bigEndian))),
		cel.Function("urlEncode", cel.Overload("url_encode", []*cel.Type{cel.DynType}, cel.StringType, onText(urlEncode))),
	}
}

func onText(f func(string) ref.Val) cel.OverloadOpt {
	return cel.UnaryBinding(func(value ref.Val) ref.Val {
		s, err := text(value)
		if err != nil {
			return types.WrapErr(err)
		}
		return f(s)
	})
}

func fromJSON(text string) ref.Val {
	value, err := parseJSON(JSONText([]byte(text)))
	if err != nil {
		return types.NewErr("parseJSON: %v", err)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// bigEndian reads a signed integer, as Kafka's serializers write one.
func bigEndian(raw string) ref.Val {
	if len(raw) < 1 || len(raw) > 8 {
		return types.NewErr("bigEndian takes 1 to 8 bytes, not %d", len(raw))
	}
	n := int64(int8(raw[0]))
	for _, b := range []byte(raw[1:]) {
		n = n<<8 | int64(b)
	}
	return types.Int(n)
}

// urlEncode fails on nothing, or the path of one item would become that of all.
func urlEncode(text string) ref.Val {
	if text == "" {
		return types.NewErr("urlEncode: the value is null or empty")
	}
	return types.String(strings.ReplaceAll(url.QueryEscape(text), "+", "%20"))
}

// steps charges a call for the size of what it reads. CEL itself does so only where it knows the
// types beforehand, which it does not of JSON, and takes size() and conversions to be free.
type steps struct{}

const bytesPerStep = 16

func (steps) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	if function == overloads.Matches {
		return nil
	}
	compares := function == operators.Equals || function == operators.NotEquals || function == operators.In
	if compares && (args[0] == types.NullValue || args[1] == types.NullValue) {
		return nil
	}
	cost := uint64(1)
	for _, arg := range args {
		cost += weight(arg, compares)
	}
	if function == "parseJSON" {
		cost *= 4
	}
	return &cost
}

func weight(value ref.Val, deep bool) (n uint64) {
	switch v := value.(type) {
	case types.String:
		return uint64(len(v) / bytesPerStep)
	case types.Bytes:
		return uint64(len(v) / bytesPerStep)
	case traits.Iterable:
		if !deep {
			return 0
		}
		mapper, isMap := v.(traits.Mapper)
		for it := v.Iterator(); n <= maxSteps && it.HasNext() == types.True; {
			item := it.Next()
			if isMap {
				item = mapper.Get(item)
			}
			n += 1 + weight(item, deep)
		}
	}
	return n
}
