package upstream

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/oauth2/clientcredentials"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/verdict"
)

// vendor issues access tokens, of which only the latest works until it is revoked, and refresh tokens that work once.
type vendor struct {
	issued  int
	revoked bool
	reject  http.HandlerFunc
}

func (v *vendor) serve(w http.ResponseWriter, req *http.Request) {
	switch refresh := req.FormValue("refresh_token"); {
	case req.URL.Path != "/token":
		if v.revoked || req.Header.Get("Authorization") != fmt.Sprint("Bearer access-", v.issued) {
			v.reject(w, req)
		}
	case (req.FormValue("grant_type") == "refresh_token") != (refresh != ""), refresh != "" && refresh != fmt.Sprint("refresh-", v.issued):
		w.WriteHeader(http.StatusBadRequest)
	default:
		v.issued, v.revoked = v.issued+1, false
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"access-%d","refresh_token":"refresh-%[1]d","expires_in":3600}`, v.issued)
	}
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestATokenThatDiesEarlyIsRenewedWithinTheCall(t *testing.T) {
	for _, reject := range []http.HandlerFunc{
		answer(401, ""), answer(403, `{"error":{"code":"InvalidToken"}}`), answer(200, `{"ok":false,"error":"token_expired"}`),
		answer(400, `{"error":{"message":"Error validating access token"}}`),
	} {
		v := &vendor{reject: reject}
		r := newRig(t, Config{Account: Account{OAuth2: &clientcredentials.Config{ClientID: "id", ClientSecret: "secret"}}}, v.serve)
		_ = r.expect(Request{Method: "POST"}, verdict.Done)
		v.revoked = true
		_ = r.expect(Request{Method: "POST", Body: []byte("{}")}, verdict.Done)
		if left, _ := r.config.Bucket.Available(t.Context(), throttle.Request{}); v.issued != 2 || left != 97 {
			t.Errorf("3 requests and %d logins spent %d tokens", v.issued, 100-left)
		}
	}
}

func TestCredentialsThatNeverWorkedStopTheWork(t *testing.T) {
	file, v := filepath.Join(t.TempDir(), "key"), &vendor{}
	_ = os.WriteFile(file, []byte("\ufeffold-key\r\n"), 0o600)
	r := newRig(t, Config{Account: Account{
		HeaderFiles: map[string]HeaderFile{"X-Key": {Path: file}}, OAuth2: &clientcredentials.Config{ClientID: "id", ClientSecret: "secret"},
	}}, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/token" {
			v.serve(w, req)
		} else if key := req.Header.Get("X-Key"); key != "new-key" {
			http.Error(w, key+" "+req.Header.Get("Authorization"), http.StatusUnauthorized)
		}
	})
	if reply := verdict.Of(r.expect(Request{}, verdict.Stop)).Reply; reply != "*** Bearer ***\n" || v.issued != 1 {
		t.Errorf("kept %q after %d logins", reply, v.issued)
	}
	_ = os.WriteFile(file, []byte("new-key"), 0o600)
	_ = r.expect(Request{}, verdict.Done)
}

func TestALoginReplyThatCannotBeReadIsNotQuoted(t *testing.T) {
	r := newRig(t, Config{Account: Account{OAuth2: &clientcredentials.Config{ClientID: "id", ClientSecret: "Zq9sEcr3t/Val7"}}}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token":"a","expires_in":"Zq9sEcr3t\/Val7"}`)
	})
	if err := r.expect(Request{}, verdict.Outage); strings.Contains(err.Error(), "Zq9s") {
		t.Error(err)
	}
}

func TestARotatedRefreshTokenIsKept(t *testing.T) {
	for _, inFile := range []bool{true, false} {
		v, account := &vendor{reject: answer(401, "")}, Account{OAuth2: &clientcredentials.Config{ClientID: "id"}}
		if inFile {
			account.RefreshTokenFile = filepath.Join(t.TempDir(), "refresh")
			_ = os.WriteFile(account.RefreshTokenFile, []byte("refresh-0\n"), 0o600)
		} else {
			account.OAuth2.EndpointParams = url.Values{"refresh_token": {"refresh-0"}}
		}
		r := newRig(t, Config{Account: account}, v.serve)
		for range 3 {
			_ = r.expect(Request{}, verdict.Done)
			v.revoked = true
		}
		config := r.config
		if !inFile {
			config.Replaces = r.Client // a reload; the file outlasts a restart too
		}
		r.Client, _ = New(config)
		_ = r.expect(Request{}, verdict.Done)
		v.reject, v.revoked = answer(400, "refresh-4 and access-4"), true
		if reply := verdict.Of(r.expect(Request{}, verdict.Permanent)).Reply; strings.Contains(reply, "4") {
			t.Errorf("kept %q", reply)
		}
	}
}
