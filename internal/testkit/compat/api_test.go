package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/store/memstore"
)

// openAPI is the part of an OpenAPI document that holds names.
type openAPI struct {
	Paths      map[string]map[string]operation
	Components struct{ Schemas map[string]*schema }
}

type operation struct {
	OperationID string
	Parameters  []struct {
		Name     string
		Required bool
		Schema   *schema
	}
	RequestBody payload
	Responses   map[string]payload
}

type payload struct {
	Content map[string]struct{ Schema *schema }
}

type schema struct {
	Ref        string `json:"$ref"`
	Type       json.RawMessage
	Enum       []string
	Items      *schema
	Properties map[string]*schema
	Required   []string
}

func get(t *testing.T, handler http.Handler, path string) []byte {
	t.Helper()
	w := httptest.NewRecorder()
	if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil)); w.Code != http.StatusOK {
		t.Fatalf("GET %s: %d %s", path, w.Code, w.Body)
	}
	return w.Body.Bytes()
}

func TestAPI(t *testing.T) {
	var doc openAPI
	handler := api.Handler(admin.New(memstore.New()), api.Config{Loopback: true})
	ok(t, json.Unmarshal(get(t, handler, api.Prefix+"/openapi.json"), &doc))
	var lines []string
	for route, methods := range doc.Paths {
		for method, op := range methods {
			lines = append(lines, doc.describe(strings.ToUpper(method)+" "+route, op)...)
		}
	}
	// All routes fail in the same format.
	for _, content := range doc.Paths[api.Prefix+"/pool"]["get"].Responses["default"].Content {
		lines = append(lines, doc.fields("error ", content.Schema)...)
	}
	wantListed(t, "names/api", lines)
}

// describe puts all that a request must hold on one line, so that requiring more is a change.
func (doc *openAPI) describe(route string, op operation) []string {
	lines, required := []string{route + " is " + op.OperationID}, []string{}
	for _, p := range op.Parameters {
		if lines = append(lines, doc.fields(route+" ?"+p.Name, p.Schema)...); p.Required {
			required = append(required, p.Name)
		}
	}
	for _, content := range op.RequestBody.Content {
		lines = append(lines, doc.fields(route+" request ", content.Schema)...)
		required = append(required, doc.resolve(content.Schema).Required...)
	}
	for _, content := range op.Responses["200"].Content {
		lines = append(lines, doc.fields(route+" response ", content.Schema)...)
	}
	slices.Sort(required)
	return append(lines, fmt.Sprintf("%s requires %v", route, required))
}

func (doc *openAPI) resolve(s *schema) *schema {
	if s.Ref != "" {
		return doc.Components.Schemas[path.Base(s.Ref)]
	}
	return s
}

// fields lists by path, since the names of schemas are those of internal types.
func (doc *openAPI) fields(at string, s *schema) (lines []string) {
	s = doc.resolve(s)
	if s.Items != nil {
		return doc.fields(at+"[]", s.Items)
	}
	for name, property := range s.Properties {
		lines = append(lines, doc.fields(at+"."+name, property)...)
	}
	for _, value := range s.Enum {
		lines = append(lines, at+" = "+value)
	}
	if s.Properties == nil {
		lines = append(lines, strings.TrimSpace(at+" "+strings.ReplaceAll(string(s.Type), `"`, "")))
	}
	return lines
}
