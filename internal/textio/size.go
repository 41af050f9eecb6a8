package textio

import (
	"errors"
	"strconv"
	"strings"
)

// ParseSize reads a number of bytes up to 1T. K, M, G and T are powers of 1024, and B or iB may follow.
func ParseSize(text string) (int, error) {
	const units, most = "KMGT", 1 << 40
	digits, shift := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(text), "B"), "I"), 0
	if i := strings.IndexAny(digits, units); i >= 0 && i == len(digits)-1 {
		digits, shift = digits[:i], 10*(1+strings.IndexByte(units, digits[i]))
	}
	n, err := strconv.Atoi(digits)
	if err != nil || n < 0 || n > most>>shift {
		return 0, errors.New("want whole bytes up to 1T, such as 8, 64K or 1G")
	}
	return n << shift, nil
}
