// Command sdk throttles OpenAI's own SDK, against a local server that refuses its first call.
// It is a module of its own, which keeps that SDK out of paceline's dependencies.
//
//	go -C examples/sdk run .
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/upstream"
)

func main() {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); calls.Add(1) == 1 {
			w.Header().Set("Retry-After-Ms", "50")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		fmt.Fprint(w, `{"choices":[{"message":{"content":"Hello."}}]}`)
	}))
	defer server.Close()
	if err := ask(context.Background(), server.URL); err != nil {
		log.Print(err)
	}
	fmt.Println(calls.Load(), "requests arrived")
}

func ask(ctx context.Context, url string) error {
	bucket, err := throttle.NewBucket(throttle.Config{
		Name: "llm", Store: throttle.NewMemoryStore(), Limits: []throttle.Limit{throttle.SlidingWindow(500, time.Minute)},
	})
	if err != nil {
		return err
	}
	api, err := upstream.New(upstream.Config{Bucket: bucket, Preset: "openai"})
	if err != nil {
		return err
	}
	sdk := openai.NewClient(option.WithHTTPClient(api.HTTPClient()), option.WithBaseURL(url), option.WithAPIKey("test"))
	reply, err := sdk.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
		Model: "small", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Say hello.")},
	})
	if err != nil {
		return err
	}
	status, err := bucket.Status(ctx, "")
	for _, limit := range status.Limits {
		if limit.Capacity == 500 {
			fmt.Println(reply.Choices[0].Message.Content, 500-limit.Remaining, "tokens were spent")
		}
	}
	return err
}
