package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"
	"github.com/tidwall/gjson"
)

// maxErrors is how many mistakes in a request one answer names.
const maxErrors = 20

// decodeBody checks a body against its schema, and decodes it. huma would hold the whole body as
// maps, and list every mistake in it, which takes over a hundred times its size.
func decodeBody[In any](schemas huma.Registry, schema *huma.Schema, data []byte) (in In, err error) {
	if !json.Valid(data) {
		return in, badBody(http.StatusBadRequest, json.Unmarshal(data, new(json.RawMessage)))
	}
	c := bodyCheck{schemas: schemas, path: huma.NewPathBuffer([]byte("body"), len("body"))}
	if c.value(schema, gjson.ParseBytes(data)); len(c.found.Errors) > 0 {
		return in, huma.Error422UnprocessableEntity("validation failed", c.found.Errors...)
	}
	if err := json.Unmarshal(data, &in); err != nil {
		return in, badBody(http.StatusUnprocessableEntity, err)
	}
	return in, nil
}

func badBody(status int, err error) error {
	return huma.NewError(status, "validation failed", &huma.ErrorDetail{Location: "body", Message: err.Error()})
}

// bodyCheck gives huma a body in pieces of at most maxBody, until it has found maxErrors.
type bodyCheck struct {
	schemas huma.Registry
	path    *huma.PathBuffer
	found   huma.ValidateResult
}

func (c *bodyCheck) full() bool { return len(c.found.Errors) >= maxErrors }

func (c *bodyCheck) value(s *huma.Schema, v gjson.Result) {
	if s.Ref != "" {
		s = c.schemas.SchemaFromRef(s.Ref)
	}
	switch {
	case len(v.Raw) <= maxBody:
		var piece any
		if err := json.Unmarshal([]byte(v.Raw), &piece); err != nil { // a number out of range
			c.found.Add(c.path, nil, err.Error())
			return
		}
		huma.Validate(c.schemas, s, c.path, huma.ModeWriteToServer, piece, &c.found)
	case v.IsArray() && s.Type == huma.TypeArray:
		c.elements(s.Items, v)
	case v.IsObject() && s.Type == huma.TypeObject:
		c.members(s, v)
	default:
		c.found.Addf(c.path, nil, "expected %s of at most %d KiB", s.Type, maxBody>>10)
	}
}

func (c *bodyCheck) elements(s *huma.Schema, list gjson.Result) {
	for index, element := range list.ForEach {
		c.path.PushIndex(int(index.Int()))
		c.value(s, element)
		if c.path.Pop(); c.full() {
			return
		}
	}
}

// members matches names in any case, and takes null for absence, as huma does.
func (c *bodyCheck) members(s *huma.Schema, object gjson.Result) {
	missing := slices.Clone(s.Required)
	for key, member := range object.ForEach {
		name := strings.ToLower(key.Str)
		property := s.Properties[name]
		if property == nil {
			c.found.Errors = append(c.found.Errors, &huma.ErrorDetail{Location: c.path.With(key.Str), Message: validation.MsgUnexpectedProperty})
		} else if member.Type != gjson.Null || slices.Contains(s.Required, name) && !property.Nullable {
			c.path.Push(name)
			c.value(property, member)
			c.path.Pop()
		}
		if missing = slices.DeleteFunc(missing, func(required string) bool { return required == name }); c.full() {
			return
		}
	}
	for _, name := range missing {
		c.found.Add(c.path, nil, fmt.Sprintf(validation.MsgExpectedRequiredProperty, name))
	}
}
