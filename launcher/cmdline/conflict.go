package cmdline

import (
	"fmt"
	"reflect"
)

// Two flags may fill one setting only with the same value. Every setter therefore goes through
// [assign] or [parser.decide], which remember who said what.

// precedence orders the places where a setting can be given. A higher one overrides in silence.
type precedence int

const (
	byVariable precedence = iota
	byPET
	byFlag
)

// source is a flag or variable that is being applied.
type source struct {
	// name is the flag's or variable's as typed, and text has its values too.
	name, text string
	precedence precedence
}

// decision is the value that a source gave a setting.
type decision struct {
	source
	value any
}

// entry identifies a setting that is one of many in the same place, such as a key of a map.
type entry struct {
	place any
	name  string
}

// decide records that the present source gives setting a value, and reports whether that is to take effect.
func (p *parser) decide(setting, value any) (bool, error) {
	earlier, decided := p.decisions[setting]
	switch {
	case !decided || earlier.precedence < p.source.precedence:
		p.decisions[setting] = decision{p.source, value}
	case earlier.precedence > p.source.precedence:
		return false, nil
	case !reflect.DeepEqual(earlier.value, value):
		return false, fmt.Errorf("it conflicts with %s: drop one of them", earlier.text)
	}
	return true, nil
}

// assign fills a field, unless something else has given it another value.
func assign[T any](p *parser, field *T, value T) error {
	takesEffect, err := p.decide(field, value)
	if takesEffect {
		*field = value
	}
	return err
}

// isGiven reports whether a flag or variable has decided a setting.
func (p *parser) isGiven(setting any) bool {
	_, given := p.decisions[setting]
	return given
}
