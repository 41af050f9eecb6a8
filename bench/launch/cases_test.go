package main

import "testing"

func TestCountWholeLines(t *testing.T) {
	for text, want := range map[string]int{
		"[0] <7 1" + filler + "[1,0]<stdout>:<8 1" + filler + "[default0]:<7 2" + filler: 3,
		"[0] <7 1 step[1] <8 1" + filler:                                                 0,
		"[0] <7 1" + filler + "[0] <7 1" + filler:                                        1,
		"[0] <7 1[0] " + filler:                                                          0,
		"<7 1" + filler:                                                                  0,
	} {
		if got := countWholeLines([]byte(text), true); got != want {
			t.Errorf("%q: %d whole lines, want %d", text, got, want)
		}
	}
}
