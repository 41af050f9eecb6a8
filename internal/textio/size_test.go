package textio

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "8B": 8, "64k": 65536, "4MiB": 4 << 20, "2GB": 2 << 30,
		"1T": 1 << 40} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%s: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "K", "-1", "1.5M", "4KM", "2T", "9223372036854775807K"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q gave %d", text, got)
		}
	}
}
