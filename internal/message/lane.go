package message

import "strings"

// laneSeparator is in no tenant's name.
const laneSeparator = "\x00"

// LaneOf names the FIFO of one tenant and class, as the delay log and the journal know it.
// That of the class "" has the tenant's own name.
func LaneOf(tenant, class string) string {
	if class == "" {
		return tenant
	}
	return tenant + laneSeparator + class
}

// SplitLane reverses LaneOf.
func SplitLane(lane string) (tenant, class string) {
	tenant, class, _ = strings.Cut(lane, laneSeparator)
	return tenant, class
}
