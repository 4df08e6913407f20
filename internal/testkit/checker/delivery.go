package checker

// CheckLoss finds messages that were neither accepted nor dead-lettered, beyond the Dropped ones, and requests
// and dead letters that match nothing published, such as a message sent under another tenant's name.
func (h History) CheckLoss() error {
	var f findings
	ended := make(map[Ref]bool, len(h.Published))
	for _, m := range h.Published {
		if _, twice := ended[m.ref()]; twice {
			f.addf("%v was published twice, so its fate cannot be judged", m.ref())
		}
		ended[m.ref()] = false
	}
	saw := func(ref Ref, where string, ends bool) {
		if was, published := ended[ref]; published {
			ended[ref] = was || ends
		} else {
			f.addf("%v %s but was never published", ref, where)
		}
	}
	for _, r := range h.Requests {
		saw(r.ref(), "reached the sink", r.Accepted)
	}
	for _, ref := range h.Dead {
		saw(ref, "is a dead letter", true)
	}
	var missing []Ref
	for _, m := range h.Published {
		if !ended[m.ref()] {
			missing = append(missing, m.ref())
		}
	}
	if len(missing) > h.Dropped {
		f.addf("%d of %d messages are missing, and %d were counted as dropped", len(missing), len(h.Published), h.Dropped)
		for _, ref := range missing {
			f.addf("%v was neither accepted nor dead-lettered", ref)
		}
	}
	return f.err("loss")
}

// Duplicates returns the requests that came after the sink had already accepted their message.
func (h History) Duplicates() []Request {
	var repeats []Request
	accepted := make(map[Ref]bool, len(h.Published))
	for _, r := range h.byTime() {
		if accepted[r.ref()] {
			repeats = append(repeats, r)
		} else if r.Accepted {
			accepted[r.ref()] = true
		}
	}
	return repeats
}

// CheckDuplicates finds more than atMost Duplicates, and idempotency keys that would mislead a receiver: one
// that is missing, that changes between a message's requests, or that two messages share.
func (h History) CheckDuplicates(atMost int) error {
	var f findings
	keys := make(map[Ref]string, len(h.Published))
	owners := make(map[string]Ref, len(h.Published))
	for _, r := range h.Requests {
		key, seen := keys[r.ref()]
		owner, taken := owners[r.Key]
		switch {
		case r.Key == "":
			f.addf("%v has no idempotency key", r.ref())
		case seen && key != r.Key:
			f.addf("%v changed its idempotency key from %q to %q", r.ref(), key, r.Key)
		case taken && owner != r.ref():
			f.addf("%v shares the idempotency key %q with %v", r.ref(), r.Key, owner)
		default:
			keys[r.ref()], owners[r.Key] = r.Key, r.ref()
		}
	}
	if repeats := h.Duplicates(); len(repeats) > atMost {
		f.addf("%d duplicates, of at most %d", len(repeats), atMost)
		for _, r := range repeats {
			f.addf("%v came again at %s", r.ref(), stamp(r.At))
		}
	}
	return f.err("duplicates")
}
