package env

import (
	"fmt"
	"strings"
	"time"
)

// ParseDuration reads a duration such as 30s or 1h30m, or bare seconds. It refuses a negative one.
func ParseDuration(text string) (time.Duration, error) {
	withUnit := text
	if strings.Trim(text, "0123456789.") == "" {
		withUnit += "s"
	}
	duration, err := time.ParseDuration(withUnit)
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%q is not a duration: write it as 30s, 5m or bare seconds", text)
	}
	return duration, nil
}
