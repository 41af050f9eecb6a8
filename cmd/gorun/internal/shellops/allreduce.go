package shellops

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// maxDigits keeps the product of a thousand integers quick.
const maxDigits = 1000

// Reductions lists what AllReduce can do.
var Reductions = []string{"sum", "prod", "min", "max", "avg"}

// number is an integer of any size, or else a float64.
type number struct {
	integer bool
	// exact is nil for an infinity or NaN. For a float it is the shortest
	// decimal that means it, so 0.1 and 0.2 add up to 0.3.
	exact   *big.Rat
	rounded float64
}

func parseNumber(text string) (number, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxDigits {
		return number{}, job.Usagef("%.20s... is over the limit of %d digits", text, maxDigits)
	}
	if n, ok := new(big.Int).SetString(text, 10); ok {
		rounded, _ := n.Float64()
		return number{integer: true, exact: new(big.Rat).SetInt(n), rounded: rounded}, nil
	}
	// awk and printf write -nan, which ParseFloat refuses.
	if strings.EqualFold(text, "-nan") || strings.EqualFold(text, "+nan") {
		text = "nan"
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || strings.ContainsAny(text, "xX_") {
		hint := ""
		if strings.HasPrefix(text, "--") {
			hint = " (flags go before the reduction)"
		}
		return number{}, job.Usagef("%q is not a decimal number within the range of a float64%s", text, hint)
	}
	exact, _ := new(big.Rat).SetString(strconv.FormatFloat(value, 'e', -1, 64)) // nil unless finite
	return number{exact: exact, rounded: value}, nil
}

// AllReduce reduces each of the numbers with those that the other ranks give in the same place.
func (r *Rank) AllReduce(ctx context.Context, reduction string, numbers []string) ([]string, error) {
	return r.reduceAs(ctx, "allreduce", reduction, numbers)
}

// Reduce is AllReduce in which only root gets the results.
func (r *Rank) Reduce(ctx context.Context, root int, reduction string, numbers []string) ([]string, error) {
	if err := r.checkRoot(root); err != nil {
		return nil, err
	}
	results, err := r.reduceAs(ctx, fmt.Sprint("reduce --root ", root), reduction, numbers)
	if r.index != root {
		return nil, err
	}
	return results, err
}

func (r *Rank) reduceAs(ctx context.Context, name, reduction string, numbers []string) ([]string, error) {
	if !slices.Contains(Reductions, reduction) || len(numbers) == 0 {
		return nil, job.Usagef("give one of %s, then one or more numbers", strings.Join(Reductions, ", "))
	}
	for _, text := range numbers {
		if _, err := parseNumber(text); err != nil {
			return nil, err
		}
	}
	operation := name + " " + reduction
	if len(numbers) > 1 {
		operation += fmt.Sprintf(" of %d numbers", len(numbers))
	}
	parts, _, err := r.meet(ctx, operation, []byte(strings.Join(numbers, " ")), false)
	if err != nil {
		return nil, err
	}
	columns := make([][]number, len(numbers))
	for _, part := range parts {
		row := strings.Fields(string(part))
		if len(row) != len(columns) {
			return nil, fmt.Errorf("a rank sent %d numbers in place of %d", len(row), len(columns))
		}
		for i, text := range row {
			n, err := parseNumber(text)
			if err != nil {
				return nil, err
			}
			columns[i] = append(columns[i], n)
		}
	}
	results := make([]string, len(columns))
	for i, column := range columns {
		results[i] = reduce(reduction, column)
	}
	return results, nil
}

// reduce computes exactly, and rounds once at the end unless integers gave an integer.
func reduce(reduction string, numbers []number) string {
	if slices.ContainsFunc(numbers, func(n number) bool { return n.exact == nil }) {
		return formatFloat(reduceFloats(reduction, numbers))
	}
	result, integer := new(big.Rat).Set(numbers[0].exact), numbers[0].integer
	for _, n := range numbers[1:] {
		switch order := n.exact.Cmp(result); {
		case reduction == "sum", reduction == "avg":
			result, integer = result.Add(result, n.exact), integer && n.integer
		case reduction == "prod":
			result, integer = result.Mul(result, n.exact), integer && n.integer
		case reduction == "min" && order < 0, reduction == "max" && order > 0:
			result, integer = result.Set(n.exact), n.integer
		}
	}
	if reduction == "avg" {
		result.Quo(result, big.NewRat(int64(len(numbers)), 1))
	}
	rounded, _ := result.Float64()
	switch {
	case integer && result.IsInt():
		return result.Num().String()
	case integer && math.Abs(rounded) >= 1e15: // a float64 would lose digits of the whole part
		return strings.TrimRight(result.FloatString(9), "0")
	}
	return formatFloat(rounded)
}

func reduceFloats(reduction string, numbers []number) float64 {
	result := numbers[0].rounded
	for _, n := range numbers[1:] {
		switch reduction {
		case "prod":
			result *= n.rounded
		case "min":
			result = min(result, n.rounded)
		case "max":
			result = max(result, n.rounded)
		default: // with an infinity or NaN, the sum is also the average
			result += n.rounded
		}
	}
	return result
}

// formatFloat avoids an exponent, which bc cannot read, for all but extreme values.
func formatFloat(value float64) string {
	if size := math.Abs(value); size == 0 || size >= 1e-7 && size < 1e21 {
		return strconv.FormatFloat(value, 'f', -1, 64)
	}
	return strings.TrimPrefix(strings.ToLower(strconv.FormatFloat(value, 'g', -1, 64)), "+")
}
