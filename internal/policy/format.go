package policy

import (
	"reflect"
	"regexp"
	"slices"

	"github.com/weir/weir/throttle"
)

// This file lists what the first release knows, and so never grows: whatever is added to rules or
// limits is beyond it without being named here.

var (
	firstKinds = []Kind{Environment, Default, Plan, Pattern, Tenant, Cap, Pause}
	// firstLimit matches the stored text of each limit that the first release writes.
	firstLimit = regexp.MustCompile(`^\d+/\d*(day|h|min|s|ms|us|ns)( leaky| fixed| log| sliding)?( burst=\d+)?( messages)?$`)
)

// BeyondFirstRelease reports whether the first release would refuse, misread or ignore any of the rule.
func (r Rule) BeyondFirstRelease() bool {
	s := r.Settings
	if s.Sealed() || r.Class != "" || r.Kind == Cap && !s.Equal(Settings{Limit: s.Limit}) {
		return true
	}
	if s.Limit != nil && slices.ContainsFunc(*s.Limit, func(l throttle.Limit) bool { return !firstLimit.MatchString(l.String()) }) {
		return true
	}
	s.Limit, s.Plan, s.Concurrency, s.Weight, s.MaxBacklog, s.MaxAgeSeconds = nil, nil, nil, nil, nil, nil
	s.Overflow, s.Adaptive, s.Shadow, s.URL, s.Secrets = nil, nil, nil, nil, nil
	return !reflect.ValueOf(s).IsZero() || !slices.Contains(firstKinds, r.Kind) ||
		r.Kind == Pause && r.Temporary // it could neither show nor end that
}
