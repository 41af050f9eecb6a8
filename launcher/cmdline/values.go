package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// The functions here make setters, given the field that a flag fills.

func one(set func(p *parser, value string) error) setter {
	return func(p *parser, values []string) error { return set(p, values[0]) }
}

func turnOn(field func(p *parser) *bool) setter {
	return constant(true, field)
}

// constant makes a switch that stands for one of a field's values.
func constant[T any](value T, field func(p *parser) *T) setter {
	return func(p *parser, _ []string) error { return assign(p, field(p), value) }
}

// text takes UTF-8 alone, since other bytes would not reach the agents unchanged.
func text[T ~string](field func(p *parser) *T) setter {
	return one(func(p *parser, value string) error {
		return cmp.Or(checkText(value), assign(p, field(p), T(value)))
	})
}

// anyBytes is text for a field that carries them.
func anyBytes(field func(p *parser) *job.Text) setter {
	return one(func(p *parser, value string) error {
		return cmp.Or(checkText(strings.ToValidUTF8(value, "?")), assign(p, field(p), job.Text(value)))
	})
}

func checkText(value string) error {
	switch {
	case value == "":
		return errors.New("the value is empty")
	case !utf8.ValidString(value):
		return errors.New("the value is not UTF-8")
	}
	return nil
}

// orEmpty lets an empty value stand for the default, as it does for torchrun.
func orEmpty(set setter) setter {
	return func(p *parser, values []string) error {
		if values[0] == "" {
			return nil
		}
		return set(p, values)
	}
}

func number(least, most int, field func(p *parser) *int) setter {
	return one(func(p *parser, value string) error { return assignNumber(p, field(p), value, least, most) })
}

func assignNumber(p *parser, field *int, value string, least, most int) error {
	n, err := parseNumber(value, least, most)
	return cmp.Or(err, assign(p, field, n))
}

func parseNumber(value string, least, most int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(value))
	switch {
	case n > most:
		return 0, fmt.Errorf("the limit is %d", most)
	case err != nil || n < least:
		return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
	}
	return n, nil
}

func duration(field func(p *parser) *time.Duration) setter {
	return one(func(p *parser, value string) error {
		d, err := env.ParseDuration(value)
		return cmp.Or(err, assign(p, field(p), d))
	})
}

// parsePair splits KEY=VALUE.
func parsePair(pair string) (name, value string, err error) {
	name, value, found := strings.Cut(pair, "=")
	if !found || name == "" {
		return "", "", errors.New("want KEY=VALUE")
	}
	return name, value, checkText(pair)
}

// setVariable gives a variable to the programs of a section.
func (p *parser) setVariable(s *section, name, value string) error {
	if name == "" || strings.Contains(name, "=") {
		return errors.New("want a variable's name")
	}
	takesEffect, err := p.decide(entry{s, name}, value)
	if takesEffect {
		s.Env = append(s.Env, name+"="+value)
	}
	return err
}

// export takes NAME=VALUE, NAME for its present value, or PREFIX* for several. A name that is not set stays so.
func (p *parser) export(s *section, item string) error {
	if name, value, found := strings.Cut(item, "="); found || item == "" {
		return p.setVariable(s, name, value)
	}
	if value, set := p.spec.Environ.LookupEnv(item); set {
		return p.setVariable(s, item, value)
	}
	prefix, several := strings.CutSuffix(item, "*")
	for _, pair := range p.spec.Environ {
		name, _, _ := strings.Cut(pair, "=")
		if several && strings.HasPrefix(name, prefix) && !p.isGiven(entry{s, name}) {
			s.Env = append(s.Env, pair)
		}
	}
	return nil
}
