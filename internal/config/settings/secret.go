package settings

import "log/slog"

const placeholder = "[redacted]"

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return placeholder
}

func (s Secret) GoString() string             { return `"` + s.String() + `"` }
func (s Secret) LogValue() slog.Value         { return slog.StringValue(s.String()) }
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// String is the sink's kind alone, since its headers may hold secrets too.
func (s Sink) String() string               { return s.Kind }
func (s Sink) GoString() string             { return "settings.Sink{" + s.Kind + "}" }
func (s Sink) MarshalText() ([]byte, error) { return []byte(s.Kind), nil }
