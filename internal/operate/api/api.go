// Package api serves an admin.Operator over HTTP, and is that API's client.
package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/weir/weir/internal/operate/admin"
)

// Config says who may use the API.
type Config struct {
	// AdminToken allows everything and ViewerToken only reading. Either may be empty.
	AdminToken, ViewerToken string
	// Loopback says that the server listens on a loopback address only. Without a token, nothing
	// is served unless it does.
	Loopback bool
	// Pool is the pool's name, for pages to show.
	Pool string
}

func (c Config) hasToken() bool { return c.AdminToken != "" || c.ViewerToken != "" }

// Session tells a page what to offer.
type Session struct {
	Role Role   `json:"role" enum:"admin,viewer"`
	Pool string `json:"pool"`
}

// Handler serves the routes under Prefix and ProfilePrefix, which it expects to find in the path.
func Handler(op admin.Operator, cfg Config) http.Handler {
	mux := http.NewServeMux()
	serveRoutes(humago.New(mux, humaConfig()), op, cfg.Pool)
	mux.HandleFunc("GET "+ProfilePrefix+"{name...}", serveProfile)
	return Guard(cfg, sameOriginOnly(newAuthenticator(cfg).require(jsonOnly(mux))))
}

func humaConfig() huma.Config {
	c := huma.DefaultConfig("Weir admin API", "1")
	c.OpenAPIPath = Prefix + "/openapi"
	// The docs page would load scripts from a CDN, and the hooks add $schema to every result.
	c.DocsPath, c.SchemasPath, c.CreateHooks = "", "", nil
	// A mistyped filter must not quietly select everything.
	c.RejectUnknownQueryParameters = true
	c.Transformers = []huma.Transformer{briefErrors}
	c.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	c.Security = []map[string][]string{{"token": {}}}
	return c
}

// briefErrors bounds a list of validation errors, and removes the refused input, which may hold secrets.
func briefErrors(_ huma.Context, _ string, response any) (any, error) {
	if problem, ok := response.(*huma.ErrorModel); ok {
		problem.Errors = problem.Errors[:min(len(problem.Errors), maxErrors)]
		for _, detail := range problem.Errors {
			detail.Location, detail.Message, detail.Value = fmt.Sprintf("%.200s", detail.Location), fmt.Sprintf("%.1000s", detail.Message), nil
		}
	}
	return response, nil
}

var statuses = map[admin.Cause]int{
	admin.Invalid:    http.StatusUnprocessableEntity,
	admin.NotFound:   http.StatusNotFound,
	admin.Conflict:   http.StatusConflict,
	admin.Unanswered: http.StatusGatewayTimeout,
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*admin.Error](err); ok {
		return statuses[refusal.Cause]
	}
	return http.StatusInternalServerError
}

// refuse answers in the format of the routes' own errors.
func refuse(w http.ResponseWriter, status int, why string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(huma.NewError(status, why)) // fails only if the caller has gone
}
