package fair

import (
	"strings"
	"testing"
)

func TestTheLineGoesByPriorityAndThenInTurns(t *testing.T) {
	// In a script a capital letter joins, a small one joins and yields, and a minus before one leaves.
	// A dot serves the first, which joins again. H has the higher priority.
	for script, want := range map[string]string{
		"AB....":       "ABAB",
		"ABH..-H..":    "HHAB",
		"aB..A..":      "BBAB",
		"Ah.":          "H",
		"ABC-A..A....": "BCABCA",
	} {
		var line Line[string]
		places := map[string]*Place[string]{}
		join := func(name string, yields bool) {
			if places[name] == nil {
				places[name] = new(NewPlace(name))
			}
			line.Join(places[name], strings.Count(name, "H"), yields)
		}
		got := ""
		for i := 0; i < len(script); i++ {
			switch step := script[i : i+1]; step {
			case ".":
				first, _ := line.First()
				got += first
				places[first].Served()
				join(first, false)
			case "-":
				i++
				line.Leave(places[script[i:i+1]])
			default:
				join(strings.ToUpper(step), step != strings.ToUpper(step))
			}
		}
		if got != want {
			t.Errorf("%s serves %s; want %s", script, got, want)
		}
	}
}
