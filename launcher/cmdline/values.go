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

// none makes a switch.
func none(set func() error) setter { return setter{apply: func([]string) error { return set() }} }

func one(set func(value string) error) setter {
	return setter{arity: 1, apply: func(values []string) error { return set(values[0]) }}
}

func two(set func(name, value string) error) setter {
	return setter{arity: 2, apply: func(values []string) error { return set(values[0], values[1]) }}
}

// among limits a setter to a few values.
func (s setter) among(choices ...string) setter {
	s.choices = choices
	return s
}

func (p *parser) turnOn(field *bool) setter { return constant(p, true, field) }

// constant makes a switch that stands for one of a field's values.
func constant[T any](p *parser, value T, field *T) setter {
	return none(func() error { return assign(p, field, value) })
}

// text takes UTF-8 alone, since other bytes would not reach the agents unchanged.
func text[T ~string](p *parser, field *T) setter {
	return one(func(value string) error { return cmp.Or(checkText(value), assign(p, field, T(value))) })
}

// setPath fills a field that carries any bytes.
func (p *parser) setPath(field *job.Text, path string) error {
	return cmp.Or(checkText(strings.ToValidUTF8(path, "?")), assign(p, field, job.Text(path)))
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
	return one(func(value string) error {
		if value == "" {
			return nil
		}
		return set.apply([]string{value})
	})
}

func (p *parser) number(least, most int, field *int) setter {
	return one(func(value string) error { return assignNumber(p, field, value, least, most) })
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

func (p *parser) duration(field *time.Duration) setter {
	return one(func(value string) error {
		d, err := env.ParseDuration(value)
		return cmp.Or(err, assign(p, field, d))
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
