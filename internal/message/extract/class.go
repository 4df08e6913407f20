package extract

import "github.com/weir/weir/internal/message"

// WithClass returns r with a rule for the class, which is written like the tenant's.
func (r Rules) WithClass(classFrom string) (_ Rules, err error) {
	r.class, err = parsePlaces(classFrom)
	return r, err
}

// Classifies reports whether there is a rule for the class.
func (r Rules) Classifies() bool { return r.class != nil }

// classOf leaves a missing part empty. With all of them missing, the message has no class.
func (r *Rules) classOf(v *View) (string, error) {
	if r.class == nil {
		return "", nil
	}
	joined, found := make([]byte, 0, message.MaxClassBytes), false
	for i := range r.class {
		if i > 0 {
			joined = append(joined, ':')
		}
		value, _ := r.class[i].find(v)
		joined, found = append(joined, value...), found || value != ""
	}
	if !found {
		return "", nil
	}
	name := string(joined)
	if err := message.CheckClass(name); err != nil {
		return "", err
	}
	return name, nil
}
