package rulefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// readJSON walks the text with gjson, which keeps numbers as written and shows repeated keys.
func readJSON(text string, c *collector) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return fmt.Errorf("line %d: %w", 1+strings.Count(text[:max(syntax.Offset-1, 0)], "\n"), syntax)
	}
	list := gjson.Parse(text)
	if !list.IsArray() {
		return errors.New(`the file is not a list of rows such as [{"tenant": "acme", "limit": "10/s"}]`)
	}
	line, counted := 1, 0
	for _, object := range list.ForEach {
		line, counted = line+strings.Count(text[counted:object.Index], "\n"), object.Index
		var r row
		if err := c.add(line, &r, r.fillJSON(object)); err != nil {
			return err
		}
	}
	return nil
}

func (r *row) fillJSON(object gjson.Result) error {
	if !object.IsObject() {
		return errors.New(`a row is an object such as {"tenant": "acme", "limit": "10/s"}`)
	}
	var seen headings
	for key, value := range object.ForEach {
		col, err := seen.claim(key.Str)
		switch {
		case err != nil:
			return err
		case value.Type == gjson.String:
			r[col] = value.Str
		case value.Type == gjson.Null || col == colNote:
		case value.Type != gjson.JSON:
			r[col] = value.Raw
		case col == colSecrets && value.IsArray() && len(value.Raw) <= maxCellBytes:
			for _, secret := range value.ForEach {
				r[col] += secret.String() + " "
			}
		case col == colHeaders && value.IsObject() && len(value.Raw) <= maxCellBytes:
			for name, text := range value.ForEach {
				if err := r.addHeader(name.Str, text.String(), text.Type != gjson.JSON); err != nil {
					return err
				}
			}
		default:
			return errNested(col)
		}
	}
	return nil
}

func errNested(col column) error {
	return fmt.Errorf("%s takes one value, not a list or an object", col)
}

// writeJSON gives each row a line, for diffs.
func writeJSON(b *bytes.Buffer, rows []row) error {
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	b.WriteString("[")
	for i := range rows {
		if i > 0 {
			b.WriteString(",")
		}
		lead := "\n  {"
		for col, text := range rows[i].cells {
			b.WriteString(lead + `"` + col.String() + `": `)
			lead = ", "
			if !col.quoted() {
				b.WriteString(text)
				continue
			}
			if err := encoder.Encode(text); err != nil {
				return err
			}
			b.Truncate(b.Len() - len("\n"))
		}
		b.WriteString("}")
	}
	b.WriteString("\n]\n")
	return nil
}
