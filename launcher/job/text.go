package job

import (
	"encoding/json"
	"unicode/utf8"
)

// Text is a string whose bytes survive JSON, which would replace invalid UTF-8.
// Arguments, variables and paths may hold any bytes.
type Text string

type rawText struct{ Bytes []byte }

// MarshalJSON writes a string if it can, else an object with the bytes.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(rawText{[]byte(t)})
}

// UnmarshalJSON reads both forms.
func (t *Text) UnmarshalJSON(data []byte) error {
	if len(data) == 0 || data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var raw rawText
	err := json.Unmarshal(data, &raw)
	*t = Text(raw.Bytes)
	return err
}

// Strings is a []string whose elements are encoded as [Text].
type Strings []string

// MarshalJSON writes an array.
func (s Strings) MarshalJSON() ([]byte, error) {
	texts := make([]Text, len(s))
	valid := true
	for i, text := range s {
		texts[i], valid = Text(text), valid && utf8.ValidString(text)
	}
	if valid {
		return json.Marshal([]string(s))
	}
	return json.Marshal(texts)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (s *Strings) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*[]string)(s)) == nil {
		return nil
	}
	var texts []Text
	err := json.Unmarshal(data, &texts)
	*s = make(Strings, len(texts))
	for i, text := range texts {
		(*s)[i] = string(text)
	}
	return err
}

// LookupEnv finds a variable among NAME=value pairs. The last pair wins.
func (s Strings) LookupEnv(name string) (string, bool) {
	for i := len(s) - 1; i >= 0; i-- {
		if pair := s[i]; len(pair) > len(name) && pair[len(name)] == '=' && pair[:len(name)] == name {
			return pair[len(name)+1:], true
		}
	}
	return "", false
}

// Getenv is LookupEnv with an empty value for a variable that is not set.
func (s Strings) Getenv(name string) string {
	value, _ := s.LookupEnv(name)
	return value
}
