// Package dashboard serves the built-in pages. They hold no data: they get it from the admin API,
// with the token that their user enters.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/weir/weir/internal/operate/api"
)

//go:embed static
var embedded embed.FS

// contentPolicy allows the dashboard's own files and the API, and nothing else. With Trusted Types
// required and no policy allowed, a browser refuses to parse any text as HTML or script.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the dashboard at /, to those whom the API would serve.
func Handler(access api.Config) http.Handler {
	static, _ := fs.Sub(embedded, "static") // the name is a valid constant
	files := http.FileServerFS(static)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		// The files' names do not change with an upgrade.
		w.Header().Set("Cache-Control", "no-cache")
		files.ServeHTTP(w, r)
	})
	return api.Guard(access, mux)
}
