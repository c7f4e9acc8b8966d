package connect

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/sqltest"
	"github.com/paceline-go/paceline/throttle"
)

func reach(t *testing.T, url string) *Store {
	t.Helper()
	store, err := New(nil).Store(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	err = store.Reach(t.Context(), zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// expectTake takes one of ten an hour.
func expectTake(t *testing.T, store *Store, left int64) {
	t.Helper()
	bucket, err := throttle.NewBucket(throttle.Config{
		Name: "b", Store: store.Store, Limits: []throttle.Limit{throttle.SlidingWindow(10, time.Hour)}, StoreTimeout: time.Minute,
	})
	if err != nil {
		t.Fatal(err)
	}
	decision, err := bucket.Take(t.Context(), throttle.Request{})
	if err != nil || decision.Remaining != left {
		t.Fatalf("left %d, want %d: %v", decision.Remaining, left, err)
	}
}

func TestTheWritableHostOfAPostgresURLIsUsed(t *testing.T) {
	t.Parallel()
	primary, standby := sqltest.PostgresPair(t)
	store := reach(t, strings.Replace(primary.URL(), primary.Address, primary.Address+","+standby.Address, 1))
	expectTake(t, store, 9)
	primary.Demote()
	standby.Promote()
	promoted := time.Now()
	expectTake(t, store, 8)
	t.Logf("recovered in %v", time.Since(promoted))
}

func TestWorkersBehindPgBouncerNeedNoRetry(t *testing.T) {
	t.Parallel()
	url := withParameters(sqltest.PgBouncer(t), "retries=-1&table="+sqltest.Config(t, "POSTGRES").Table)
	for worker := range int64(4) {
		expectTake(t, reach(t, url), 9-worker)
	}
}

func TestAPostgresURLMayChooseItsQueryMode(t *testing.T) {
	parameters := "default_query_exec_mode=cache_statement&table=" + sqltest.Config(t, "POSTGRES").Table
	conn, err := reach(t, withParameters(testserver.Need(t, "POSTGRES"), parameters)).db.Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var mode pgx.QueryExecMode
	err = conn.Raw(func(driver any) error {
		mode = driver.(*stdlib.Conn).Conn().Config().DefaultQueryExecMode
		return nil
	})
	if err != nil || mode != pgx.QueryExecModeCacheStatement {
		t.Errorf("the mode is %v: %v", mode, err)
	}
}

func TestAThrottledTableIsReached(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"__type":"com.amazonaws.dynamodb.v20120810#ThrottlingException"}`)
	}))
	defer server.Close()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test")
	reach(t, "dynamodb://table?region=us-east-1&retries=1&endpoint="+server.URL)
}

func withParameters(url, parameters string) string {
	if strings.Contains(url, "?") {
		return url + "&" + parameters
	}
	return url + "?" + parameters
}
