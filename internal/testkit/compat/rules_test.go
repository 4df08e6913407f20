package compat

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// An older worker ignores a field that it does not know, and an older command erases it.
func TestNewRuleFieldsNeedANewFormat(t *testing.T) {
	first := strings.Fields("Limit Plan Concurrency Weight MaxBacklog MaxAgeSeconds Overflow Adaptive Shadow URL Secrets")
	for field := range reflect.TypeFor[policy.Settings]().Fields() {
		rule := policy.Rule{Key: policy.Key{Kind: policy.Default}}
		switch value := reflect.ValueOf(&rule.Settings).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.Pointer:
			value.Set(reflect.New(field.Type.Elem()))
		case reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		case reflect.Map:
			value.Set(reflect.MakeMap(field.Type))
		default:
			t.Fatalf("this test cannot set %s, a %s", field.Name, field.Type)
		}
		if needed := store.Known().Needed([]policy.Rule{rule}); (needed == store.FirstFormat) != slices.Contains(first, field.Name) {
			t.Errorf("a rule that sets %s needs format %d: see \"Adding a format\" in docs/compatibility.md", field.Name, needed)
		}
	}
}
