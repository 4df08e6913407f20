package rulefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/policy"
)

// maxYAMLMarks bounds the parser's tree, which takes about 200 bytes for a value of one byte.
const maxYAMLMarks = 2_000_000

// readYAML reads nodes and not values, so that 007 and no stay as written, and an alias is only
// ever a pointer to one value.
func readYAML(text string, c *collector) error {
	marks := 0
	for _, mark := range []string{",", ":", "- ", "-\t", "-\n", "-\r", "?", "[", "{"} {
		marks += strings.Count(text, mark)
	}
	if marks > maxYAMLMarks {
		return fmt.Errorf("the file has more than %d values: split it, or use CSV", maxYAMLMarks)
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%.300s (put a name that starts with * or holds punctuation in quotes)", err.Error())
		}
		for _, list := range document.Content {
			if err := readYAMLList(list, c); err != nil {
				return err
			}
		}
	}
}

func readYAMLList(list *yaml.Node, c *collector) error {
	if list.Kind != yaml.SequenceNode && !isNull(list) {
		return fmt.Errorf(`line %d: the file is not a list of rows such as "- {tenant: acme, limit: 10/s}"`, list.Line)
	}
	for _, mapping := range list.Content {
		var r row
		if err := c.add(mapping.Line, &r, r.fillYAML(mapping)); err != nil {
			return err
		}
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func (r *row) fillYAML(mapping *yaml.Node) error {
	if mapping.Kind != yaml.MappingNode && !isNull(mapping) {
		return errors.New("a row is a mapping such as {tenant: acme, limit: 10/s}")
	}
	var seen headings
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], followed(mapping.Content[i+1])
		col, err := seen.claim(key.Value)
		switch {
		case key.Tag == "!!merge":
			return errors.New("<< is not supported: put what rows share in a plan")
		case err != nil:
			return err
		case isNull(value) || col == colNote:
		case value.Kind == yaml.ScalarNode:
			r[col] = value.Value
		case col == colSecrets && value.Kind == yaml.SequenceNode:
			if r[col], err = joinSecrets(value.Content); err != nil {
				return err
			}
		case col == colHeaders && value.Kind == yaml.MappingNode && len(value.Content) <= 2*policy.MaxHeaders:
			for pair := range slices.Chunk(value.Content, 2) {
				text := followed(pair[1])
				if err := r.addHeader(pair[0].Value, text.Value, text.Kind == yaml.ScalarNode && !isNull(text)); err != nil {
					return err
				}
			}
		default:
			return errNested(col)
		}
	}
	return nil
}

func followed(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

func joinSecrets(items []*yaml.Node) (string, error) {
	var joined string
	for i, item := range items {
		if item = followed(item); item.Kind != yaml.ScalarNode || i == policy.MaxSecrets || len(item.Value) > maxCellBytes {
			return "", fmt.Errorf("secrets is not a list of up to %d signing secrets", policy.MaxSecrets)
		}
		joined += item.Value + " "
	}
	return joined, nil
}

// writeYAML relies on Go's escapes being a subset of YAML's.
func writeYAML(b *bytes.Buffer, rows []row) error {
	if len(rows) == 0 {
		b.WriteString("[]\n")
	}
	for i := range rows {
		lead := "- "
		for col, text := range rows[i].cells {
			if col.quoted() && col != colKind {
				text = strconv.Quote(text)
			}
			b.WriteString(lead + col.String() + ": " + text + "\n")
			lead = "  "
		}
	}
	return nil
}
