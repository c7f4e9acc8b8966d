package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// The types of single values, read as people write them.
type (
	// Duration is such as 500ms, 30 s, 5 minutes, 1h30m or 2d.
	Duration time.Duration
	// Size is such as 64MiB or 1 MB.
	Size int64
	// Count is such as 250000, 250,000 or 250k.
	Count int64
	// Share is such as 1.5% or 0.015.
	Share float64
	// List is a list of texts, or one.
	List []string
	// JSON is a template of JSON, given as text or as YAML.
	JSON string
)

var (
	durationWord = regexp.MustCompile(`(ms|s|m|h)(?:illiseconds?|ec(?:ond)?s?|in(?:ute)?s?|(?:ou)?rs?)`)
	days         = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(?:ays?)?$`)
	grouped      = regexp.MustCompile(`^(\d+|\d{1,3}(?:[,_]\d{3})+)(k?)$`)
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	tight := strings.ReplaceAll(strings.ToLower(strings.Join(strings.Fields(string(text)), "")), "millisecond", "msec")
	if m := days.FindStringSubmatch(tight); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64)
		tight = strconv.FormatFloat(24*n, 'f', -1, 64) + "h"
	}
	value, err := time.ParseDuration(durationWord.ReplaceAllString(tight, "$1"))
	if err != nil || value <= 0 {
		return fmt.Errorf("%q is not a length of time above zero: write it with its unit, like 500ms, 30s, 5m or 2h", text)
	}
	*d = Duration(value)
	return nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	value, err := humanize.ParseBytes(string(text))
	if err != nil || value == 0 || value > 1<<40 || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size: write it like 512KiB or 64MiB", text)
	}
	*s = Size(value)
	return nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Count) UnmarshalText(text []byte) error {
	if m := grouped.FindStringSubmatch(strings.ToLower(string(text))); m != nil {
		if value, err := strconv.ParseInt(strings.NewReplacer(",", "", "_", "", "k", "000").Replace(m[0]), 10, 48); err == nil {
			*c = Count(value)
			return nil
		}
	}
	return fmt.Errorf("%q is not a count: write a whole number, like 20, 250,000 or 10k", text)
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Share) UnmarshalText(text []byte) error {
	number, percent := strings.CutSuffix(string(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		value /= 100
	}
	if err != nil || math.IsNaN(value) || value <= 0 || value > 1 || value == 1 && !percent {
		return fmt.Errorf("%q is not a share above 0: write it like 1.5%%", text)
	}
	*s = Share(value)
	return nil
}

// word folds the ways in which people spell a key or a choice: dead_letter, Dead-Letter, deadLetter.
func word(text string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(text))
}
