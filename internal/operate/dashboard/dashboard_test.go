package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/policy"
)

func request(access api.Config, method, url string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	Handler(access).ServeHTTP(w, httptest.NewRequest(method, url, nil))
	return w
}

func TestServedOnlyWhereTheAPIIs(t *testing.T) {
	loopback, token := api.Config{Loopback: true}, api.Config{ViewerToken: "token"}
	for _, c := range []struct {
		access      api.Config
		method, url string
		want        int
	}{
		{loopback, "GET", "http://localhost/", http.StatusOK},
		{loopback, "GET", "http://weir.test/", http.StatusForbidden},
		{api.Config{}, "GET", "http://localhost/main.js", http.StatusForbidden},
		{token, "GET", "http://weir.test/", http.StatusOK},
		{loopback, "GET", "http://localhost/nothing", http.StatusNotFound},
		{loopback, "POST", "http://localhost/", http.StatusMethodNotAllowed},
	} {
		if got := request(c.access, c.method, c.url).Code; got != c.want {
			t.Errorf("%s %s with %+v: %d, want %d", c.method, c.url, c.access, got, c.want)
		}
	}
}

// A browser drops a module or style sheet of the wrong type without a word on the page.
func TestEveryFileIsServedWithItsTypeAndThePolicy(t *testing.T) {
	types := map[string]string{"html": "text/html", "js": "javascript", "css": "text/css", "svg": "image/svg+xml"}
	for name := range files(t) {
		w := request(api.Config{Loopback: true}, "GET", "http://localhost/"+strings.TrimSuffix(name, "index.html"))
		_, extension, _ := strings.Cut(name, ".")
		want, known := types[extension]
		if !known || !strings.Contains(w.Header().Get("Content-Type"), want) || w.Header().Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("%s: %d %v", name, w.Code, w.Header())
		}
	}
}

func TestNoFileReachesOutsideOrParsesMarkup(t *testing.T) {
	forbidden := regexp.MustCompile(`https?://[^\s'"]*|innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(`)
	for name, text := range files(t) {
		for _, found := range forbidden.FindAllString(text, -1) {
			if found != "http://www.w3.org/2000/svg" {
				t.Errorf("%s has %s", name, found)
			}
		}
	}
}

func TestEveryFieldOfARuleHasAControl(t *testing.T) {
	controls := files(t)["fields.js"]
	for field := range reflect.TypeFor[policy.Settings]().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !strings.Contains(controls, "['"+name+"', ") {
			t.Errorf("fields.js lacks %s", name)
		}
	}
}

func files(t *testing.T) map[string]string {
	paths, err := fs.Glob(embedded, "static/*")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no files are embedded: %v", err)
	}
	texts := map[string]string{}
	for _, path := range paths {
		text, err := embedded.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[strings.TrimPrefix(path, "static/")] = string(text)
	}
	return texts
}
