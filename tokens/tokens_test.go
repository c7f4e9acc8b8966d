package tokens_test

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/paceline-go/paceline/tokens"
)

var wellFormed = regexp.MustCompile("^[0-9a-hjkmnp-tv-z]{4,25}$")

func TestRandomUsesEveryCharacterAtEveryLength(t *testing.T) {
	seen := map[rune]bool{}
	for length := tokens.MinLength; length <= tokens.MaxLength; length++ {
		random, err := tokens.NewRandom(length)
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			id := random.Generate("ignored")
			if len(id) != length || !wellFormed.MatchString(id) {
				t.Fatalf("length %d gave %q", length, id)
			}
			for _, r := range id {
				seen[r] = true
			}
		}
	}
	if len(seen) != 32 {
		t.Errorf("saw %d characters, want 32", len(seen))
	}
	if a, b := (tokens.Random{}).Generate(""), (tokens.Random{}).Generate(""); len(a) != 25 || a == b {
		t.Errorf("the zero value gave %q and %q", a, b)
	}
}

func TestLengthOutOfRangeIsRefused(t *testing.T) {
	for _, length := range []int{-1, 0, 3, 26} {
		_, randomErr := tokens.NewRandom(length)
		_, fakeErr := tokens.NewFake(length)
		if !errors.Is(randomErr, tokens.ErrInvalid) || !errors.Is(fakeErr, tokens.ErrInvalid) {
			t.Errorf("length %d: got %v and %v", length, randomErr, fakeErr)
		}
	}
}

func TestCanonicalize(t *testing.T) {
	for typed, want := range map[string]string{
		"abcd": "abcd", "AB CD\tEF\n": "abcdef", "oOiIlL": "001111",
		"abcu": "", "ab-cd": "", "abcé": "", "abc\u212a": "", "abc": "", "": "", "01234567890123456789012345": "",
	} {
		got, err := tokens.Canonicalize(typed)
		if got != want || errors.Is(err, tokens.ErrInvalid) != (want == "") {
			t.Errorf("Canonicalize(%q) = %q, %v; want %q", typed, got, err, want)
		}
	}
}

func FuzzCanonicalize(f *testing.F) {
	f.Add("O1il ABC")
	f.Add("\xff\x00")
	f.Fuzz(func(t *testing.T, typed string) {
		token, err := tokens.Canonicalize(typed)
		if err != nil {
			return
		}
		if again, _ := tokens.Canonicalize(token); again != token || !wellFormed.MatchString(token) {
			t.Errorf("%q became %q, then %q", typed, token, again)
		}
	})
}

func TestFakeCountsEachLabel(t *testing.T) {
	var fake tokens.Fake
	nth := func(label string, n int) (id string) {
		for range n {
			id = fake.Generate(label)
		}
		return id
	}
	for _, row := range []struct {
		label string
		n     int
		want  string
	}{
		{"payment", 34, "payment000000000000000034"},
		{"customer", 35, "cst0mer000000000000000035"},
		{"PAY ment", 1, "payment000000000000000035"},
		{"", 2, "0000000000000000000000002"},
		{"f", 1, "f000000000000000000000001"},
		{"foo", 1, "f000000000000000000000002"},
		{"abcdefghabcdefghabcdefghabcdefgh", 1, "abcdefghabcdefghabcde0001"},
	} {
		if got := nth(row.label, row.n); got != row.want {
			t.Errorf("%q: got %q, want %q", row.label, got, row.want)
		}
	}
	fake.Reset()
	if got := nth("payment", 1); got != "payment000000000000000001" {
		t.Errorf("after Reset: %q", got)
	}
}

func TestShortFakeKeepsItsLength(t *testing.T) {
	fake, _ := tokens.NewFake(6)
	var id string
	for range 12345 {
		id = fake.Generate("payment")
	}
	if id != "p12345" {
		t.Errorf("got %q", id)
	}
}

func TestDeriveNeverChanges(t *testing.T) {
	if got := tokens.Derive("contacts", "key", "order-17"); got != "7fe8zkpcv4anwd36sb2g3tm3e" {
		t.Errorf("got %q: tokens that vendors have stored would no longer match", got)
	}
	if tokens.Derive("ab", "c") == tokens.Derive("a", "bc") || tokens.Derive("a") == tokens.Derive("a", "") {
		t.Error("different parts share a token")
	}
}

func TestContextCarriesTheToken(t *testing.T) {
	if got := tokens.FromContext(tokens.NewContext(t.Context(), "abcd")); got != "abcd" || tokens.FromContext(t.Context()) != "" {
		t.Errorf("got %q", got)
	}
}

func ExampleFake() {
	var ids tokens.Generator = &tokens.Fake{}
	fmt.Println(ids.Generate("payment"))
	fmt.Println(ids.Generate("payment"))
	// Output:
	// payment000000000000000001
	// payment000000000000000002
}
