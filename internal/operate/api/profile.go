package api

import (
	"cmp"
	"net/http"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/weir/weir/internal/wait"
)

// ProfilePrefix is where Handler serves Go's profiles of the process.
const ProfilePrefix = "/debug/pprof/"

const maxProfileSeconds = 300

// serveProfile stands in for net/http/pprof. To import that would publish the profiles of every
// program that embeds a worker on its default mux, with no token.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	if roleOf(r.Context()) != Admin {
		refuse(w, http.StatusForbidden, "profiles need WEIR_ADMIN_TOKEN")
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	name := r.PathValue("name")
	if name == "profile" {
		profileCPU(w, r)
	} else if profile := pprof.Lookup(name); profile != nil {
		_ = profile.WriteTo(w, 0) // fails only if the caller has gone
	} else {
		refuse(w, http.StatusNotFound, "name a profile after "+ProfilePrefix+": profile (the processor's time), heap, allocs or goroutine")
	}
}

func profileCPU(w http.ResponseWriter, r *http.Request) {
	seconds, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("seconds"), "30"))
	if err != nil || seconds < 1 || seconds > maxProfileSeconds {
		refuse(w, http.StatusUnprocessableEntity, "seconds must be a whole number from 1 to "+strconv.Itoa(maxProfileSeconds))
		return
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		refuse(w, http.StatusConflict, err.Error())
		return
	}
	defer pprof.StopCPUProfile()
	wait.For(r.Context(), time.Duration(seconds)*time.Second)
}
