package throttle

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
)

var (
	ratePattern   = regexp.MustCompile(`^([0-9.,_]+)\s*([kKmM]?)\s*(?i:r|req|reqs|requests?|calls?)?\s*(?:/|\s(?i:per)\s)\s*([0-9.]*)\s*([a-zA-Z]+)$`)
	numberPattern = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(,\d{3})+|\d+(_\d{3})+)(\.\d+)?$`)
	dottedPattern = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
)

// ParseRate reads a rate as people write it: "100/s", "17/30s", "6,000 per minute", "10k/day",
// "5r/s" or "0.5/s". A fraction below one becomes one in a longer period, and any other the least
// whole count: "0.5/s" is 1 in 2s and "2.5/s" is 5 in 2s. It refuses what could be read in two
// ways, such as "5/m", "1,5/s" and "100/month".
func ParseRate(text string) (n int64, period time.Duration, err error) {
	if n, period, err = parseRate(strings.TrimSpace(text)); err != nil {
		return 0, 0, fmt.Errorf("rate %.64q: %w", text, err)
	}
	return n, period, nil
}

func parseRate(text string) (int64, time.Duration, error) {
	if len(text) > 64 {
		return 0, 0, errors.New("longer than 64 characters")
	}
	parts := ratePattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, 0, errors.New("write a count and a period, such as 100/s or 6,000 per minute")
	}
	count, err := parseCount(parts[1], parts[2])
	if err != nil {
		return 0, 0, err
	}
	unit, err := parseUnit(parts[4])
	if err != nil {
		return 0, 0, err
	}
	span := big.NewRat(int64(unit), 1)
	if parts[3] != "" {
		times, ok := new(big.Rat).SetString(parts[3])
		if !ok {
			return 0, 0, fmt.Errorf("%q is not a number", parts[3])
		}
		span.Mul(span, times)
	}
	if count.Cmp(big.NewRat(1, 1)) < 0 {
		span.Quo(span, count)
		count.SetInt64(1)
	}
	span.Mul(span, new(big.Rat).SetInt(count.Denom()))
	nanos := new(big.Int).Quo(span.Num(), span.Denom())
	if !count.Num().IsInt64() || !nanos.IsInt64() {
		return 0, 0, errors.New("too large")
	}
	n, period := count.Num().Int64(), time.Duration(nanos.Int64())
	return n, period, Rate(n, period).Validate()
}

func parseCount(number, suffix string) (*big.Rat, error) {
	switch {
	case !numberPattern.MatchString(number):
		return nil, fmt.Errorf("%q is ambiguous: use a point for decimals, and commas only between thousands", number)
	case suffix == "" && dottedPattern.MatchString(number):
		return nil, fmt.Errorf("%q is ambiguous: the point could mark thousands or decimals", number)
	case suffix == "m":
		return nil, errors.New(`"m" after the count is ambiguous: write M for millions`)
	}
	count, _ := new(big.Rat).SetString(strings.NewReplacer(",", "", "_", "").Replace(number))
	if count.Sign() == 0 {
		return nil, errors.New("the count must be above zero")
	}
	scale := map[string]int64{"": 1, "k": 1e3, "K": 1e3, "M": 1e6}[suffix]
	return count.Mul(count, big.NewRat(scale, 1)), nil
}

func parseUnit(unit string) (time.Duration, error) {
	switch strings.ToLower(unit) {
	case "ms", "millisecond", "milliseconds":
		return time.Millisecond, nil
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, nil
	case "min", "mins", "minute", "minutes":
		return time.Minute, nil
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour, nil
	case "d", "day", "days":
		return rules.Day, nil
	case "w", "week", "weeks":
		return 7 * rules.Day, nil
	case "m":
		return 0, errors.New(`"m" is ambiguous: write min for minutes, or use a monthly quota`)
	case "mo", "month", "months":
		return 0, errors.New("months differ in length: write 30d, or use a monthly quota with a time zone")
	}
	return 0, fmt.Errorf("unknown unit %q: use ms, s, min, h, day or week", unit)
}
