package faults

import (
	"encoding"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/link/fault"
)

// Parse reads the values of roced run --fault.
func Parse(texts []string) (rules []fault.Rule, err error) {
	for _, text := range texts {
		rule, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("--fault %q: %w", text, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// parse reads one rule: an action, and then words in any order.
func parse(text string) (fault.Rule, error) {
	words := strings.Fields(text)
	if len(words) == 0 {
		return fault.Rule{}, errors.New("give an action, as in 'drop 1%'")
	}
	flags := RuleFlags{Action: words[0], Direction: string(fault.Both), Probability: 1}
	given := map[string]bool{}
	for _, word := range words[1:] {
		field, err := flags.set(word)
		if err != nil {
			return fault.Rule{}, err
		}
		if given[field] {
			return fault.Rule{}, fmt.Errorf("%q sets the %s again: give each rule a --fault of its own", word, field)
		}
		given[field] = true
	}
	return flags.rule("")
}

// set takes one word, and returns which field it was.
func (c *RuleFlags) set(word string) (field string, err error) {
	if key, value, ok := strings.Cut(word, "="); ok {
		target := c.field(key)
		if target == nil {
			return "", fmt.Errorf("there is no key %q: use qp, opcode, psn, relative-psn, round, peer, nth, count, seed, timer or code", key)
		}
		if value == "" {
			return "", fmt.Errorf("%s needs a value", word)
		}
		return key, target.UnmarshalText([]byte(value))
	}
	if number, ok := strings.CutSuffix(word, "%"); ok {
		percent, err := strconv.ParseFloat(number, 64)
		if err != nil || !(percent > 0 && percent <= 100) {
			return "", fmt.Errorf("%q is not a chance above 0%% and at most 100%%", word)
		}
		c.Probability = percent / 100
		return "chance", nil
	}
	if d := fault.Direction(word); d == fault.In || d == fault.Out || d == fault.Both {
		c.Direction = word
		return "direction", nil
	}
	if c.Delay, err = time.ParseDuration(word); err != nil || c.Delay <= 0 {
		return "", fmt.Errorf("%q is not a chance such as 1%%, a time such as 2ms, in, out, both, or KEY=VALUE", word)
	}
	return "time", nil
}

func (c *RuleFlags) field(key string) encoding.TextUnmarshaler {
	numbers := map[string]**config.Number{
		"qp": &c.QP, "psn": &c.PSN, "relative-psn": &c.RelativePSN, "round": &c.Round, "nth": &c.Nth, "count": &c.Count, "seed": &c.Seed,
	}
	switch number := numbers[key]; {
	case number != nil:
		*number = new(config.Number)
		return *number
	case key == "opcode":
		c.Opcode = new(opcodeFlag)
		return c.Opcode
	case key == "timer":
		c.Timer = new(timerFlag)
		return c.Timer
	case key == "code":
		c.Code = new(nakFlag)
		return c.Code
	case key == "peer":
		return &c.Peer
	}
	return nil
}
