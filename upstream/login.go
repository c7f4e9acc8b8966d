package upstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"
	"go.uber.org/zap"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/paceline-go/paceline/verdict"
)

const loginTimeout = 30 * time.Second

// login gets OAuth2 access tokens, one at a time. Its requests spend none of the API's quota.
type login struct {
	config *clientcredentials.Config
	client *http.Client
	file   string // of the refresh token, or ""
	log    *zap.Logger
	chain  *refreshChain
}

// refreshChain is what has become of a refresh token in this process.
type refreshChain struct {
	// turn is held for a whole login, since the logins from before and after a reload share the chain.
	turn sync.Mutex

	mu sync.Mutex
	// latest replaces the token that is configured or in the file, for as long as that is still origin.
	origin, latest string
}

func newLogin(account Account, wire http.RoundTripper, log *zap.Logger) *login {
	config := *account.OAuth2
	config.EndpointParams = url.Values{}
	maps.Copy(config.EndpointParams, account.OAuth2.EndpointParams)
	return &login{
		config: &config, file: account.RefreshTokenFile, log: log,
		chain:  &refreshChain{origin: config.EndpointParams.Get("refresh_token")},
		client: &http.Client{Transport: wire, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}
}

func (l *login) inherit(previous *login) {
	previous.chain.mu.Lock()
	defer previous.chain.mu.Unlock()
	if l.file == previous.file && (l.file != "" || l.chain.origin == previous.chain.origin) {
		l.chain = previous.chain
	}
}

// refreshToken returns the one to use next, or "" for the grant of client credentials.
func (l *login) refreshToken() (string, error) {
	l.chain.mu.Lock()
	defer l.chain.mu.Unlock()
	if l.file != "" {
		stored, err := readLine(l.file)
		if err != nil {
			return "", fmt.Errorf("the refresh token: %w", err)
		}
		if stored != l.chain.origin {
			l.chain.origin, l.chain.latest = stored, ""
		}
	}
	if l.chain.latest != "" {
		return l.chain.latest, nil
	}
	return l.chain.origin, nil
}

// fetch returns an Authorization header, the refresh token if there is one, and how long to use the header.
func (l *login) fetch() (authorization, refresh string, lasts time.Duration, err error) {
	l.chain.turn.Lock()
	defer l.chain.turn.Unlock()
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), oauth2.HTTPClient, l.client), loginTimeout)
	defer cancel()
	if l.file != "" {
		// Workers that share the file take turns, since a rotated token works only once.
		// Where the folder cannot be written, no one rotates it there.
		lock := flock.New(l.file + ".lock")
		_, _ = lock.TryLockContext(ctx, 50*time.Millisecond)
		defer lock.Close()
	}
	refresh, err = l.refreshToken()
	if err != nil {
		return "", "", 0, &verdict.Error{Kind: verdict.Stop, Err: err}
	}
	if refresh != "" {
		l.config.EndpointParams.Set("grant_type", "refresh_token")
		l.config.EndpointParams.Set("refresh_token", refresh)
	}
	token, err := l.config.Token(ctx)
	if err != nil {
		return "", "", 0, loginFailure(err)
	}
	if refresh != "" && token.RefreshToken != "" && token.RefreshToken != refresh {
		refresh = token.RefreshToken
		l.keep(refresh)
	}
	lasts = time.Hour
	if !token.Expiry.IsZero() {
		lasts = time.Until(token.Expiry) * 3 / 4
	}
	return token.Type() + " " + token.AccessToken, refresh, lasts, nil
}

// keep stores a rotated refresh token.
func (l *login) keep(token string) {
	l.chain.mu.Lock()
	defer l.chain.mu.Unlock()
	const lost = "the refresh token was rotated and is kept only in memory, so a restart will lose it"
	first := l.chain.latest == ""
	l.chain.latest = token
	if l.file == "" {
		if first {
			l.log.Warn(lost + ": give it in a refresh token file")
		}
		return
	}
	path, err := filepath.EvalSymlinks(l.file)
	if err == nil {
		err = atomic.WriteFile(path, strings.NewReader(token+"\n"))
	}
	if err != nil {
		l.log.Error(lost, zap.Error(err))
	}
}

func loginFailure(err error) error {
	kind := verdict.Outage
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := refused.Response.StatusCode
		err = fmt.Errorf("%d %s", status, refused.ErrorCode)
		if status < 500 && status != http.StatusTooManyRequests {
			kind = verdict.Stop
		}
	} else if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	} else { // the parser's error quotes the reply
		err = errors.New("the reply has no token that can be read")
	}
	return &verdict.Error{Kind: kind, Err: fmt.Errorf("getting an OAuth2 token: %w", err)}
}
