package units

import (
	"strings"
	"testing"
	"time"
)

func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, cause := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q = %v, %v; want an error with %q", text, got, err, cause)
		}
	}
}

func TestInt(t *testing.T) {
	check(t, Int,
		map[string]int64{" 16 ": 16, "010": 10, "16.0": 16, "16,00": 16, "-3": -3, "1 000": 1000, "1,000,000": 1e6, "1.5E+06": 15e5},
		map[string]string{"1,000": "thousands", "1.000": "thousands", "1.5": "whole", "1.5e0": "whole", "": "whole", "0x10": "whole", "9e99": "large"})
}

func TestBool(t *testing.T) {
	check(t, Bool, map[string]bool{"TRUE": true, " Yes": true, "1": true, "off": false, "0": false}, map[string]string{"2": "yes or no"})
}

func TestBytes(t *testing.T) {
	check(t, Bytes,
		map[string]int64{"10GiB": 10 << 30, "10 gb": 1e10, "1.5KiB": 1536, "4096": 4096},
		map[string]string{"1,5GB": "comma", "-1": "size", "lots": "size", "9EiB": "size"})
}

func TestDuration(t *testing.T) {
	check(t, Duration,
		map[string]time.Duration{"0": 0, "7d": 7 * day, "1D 12H": 36 * time.Hour, "2 minutes": 2 * time.Minute, "0.1s": 1e8, "010s": 1e10},
		map[string]string{"30": "no unit", "1h30": "no unit", "-1s": "duration", "1 month": "duration", "1,5s": "duration", "999999d": "too long"})
}

func FuzzDuration(f *testing.F) {
	f.Add("1d 2h3.5s")
	f.Add("1.0005us")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Duration(text)
		if err != nil {
			return
		}
		if again, err := Duration(FormatDuration(d)); err != nil || again != d || d < 0 {
			t.Fatalf("%q is %v, written %q, read as %v, %v", text, d, FormatDuration(d), again, err)
		}
	})
}
