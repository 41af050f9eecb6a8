package service

import (
	"encoding/json"
	"reflect"
	"testing"
)

func TestRanksTravelAsRuns(t *testing.T) {
	for text, ranks := range map[string]Ranks{
		"null": nil, "[]": {}, "[[5,0,1]]": {5}, "[[0,1,4]]": {0, 1, 2, 3}, "[[9,-4,3]]": {9, 5, 1},
		"[[0,8,3],[1,0,2],[7,0,1]]": {0, 8, 16, 1, 1, 7},
	} {
		var back Ranks
		if got, _ := json.Marshal(ranks); string(got) != text {
			t.Errorf("%v is written as %s, want %s", ranks, got, text)
		}
		if err := json.Unmarshal([]byte(text), &back); err != nil || !reflect.DeepEqual(back, ranks) {
			t.Errorf("%s is read as %#v, %v", text, back, err)
		}
	}
	if json.Unmarshal([]byte("[[0,1,99999999999]]"), new(Ranks)) == nil {
		t.Error("a list that is longer than any job was read")
	}
}
