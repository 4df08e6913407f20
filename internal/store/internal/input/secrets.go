package input

import (
	"encoding/json"
	"fmt"

	"github.com/weir/weir/internal/policy"
)

// forHistory leaves no secret. The first release blanked only the signing secrets, and in this way.
func forHistory(s policy.Settings) policy.Settings {
	s = s.Redacted()
	clear(s.Secrets)
	return s
}

// Copies are the encoded settings in one row of the rules, or of their history. Any may be nil.
type Copies struct {
	policy.Key
	Whole    []byte
	Redacted [2][]byte
}

// Rewrite passes Whole through change, and redacts the others as this release does.
func (c *Copies) Rewrite(change func(policy.Key, policy.Settings) policy.Settings) (changed bool, err error) {
	recode := func(data *[]byte, change func(policy.Settings) policy.Settings) {
		var old policy.Settings
		if *data == nil || err != nil {
			return
		}
		if err = json.Unmarshal(*data, &old); err != nil {
			err = fmt.Errorf("stored %s rule %q: %w", c.Kind, c.Name, err)
		} else if next := change(old); !next.Equal(old) {
			*data, err = json.Marshal(next)
			changed = true
		}
	}
	recode(&c.Whole, func(s policy.Settings) policy.Settings { return change(c.Key, s) })
	recode(&c.Redacted[0], forHistory)
	recode(&c.Redacted[1], forHistory)
	return changed, err
}
