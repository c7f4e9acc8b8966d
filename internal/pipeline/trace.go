package pipeline

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/upstream"
	"github.com/paceline-go/paceline/verdict"
)

// parentOf returns the trace that a message's traceparent names.
func parentOf(m *queue.Message) context.Context {
	parent, ok := m.Attribute("traceparent")
	if !ok {
		return context.Background()
	}
	state, _ := m.Attribute("tracestate")
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": string(parent), "tracestate": string(state)})
}

// trace carries the messages' trace on to the request. With a tracer it also records a span for
// each message's wait, and one for the call, which links to the waits of a batch.
func (p *Pipeline) trace(messages []*queue.Message, request *upstream.Request) (end func(error)) {
	ctx, end := context.Background(), func(error) {}
	if len(messages) == 1 {
		ctx = parentOf(messages[0])
	}
	if p.tracer != nil {
		about := trace.WithAttributes(attribute.String("paceline.pipeline", p.Name), attribute.String("paceline.upstream", p.Config.To))
		links := make([]trace.Link, len(messages))
		for i, m := range messages {
			_, wait := p.tracer.Start(parentOf(m), "wait "+p.Config.To, about, trace.WithTimestamp(m.Fetched))
			wait.End()
			if links[i].SpanContext = wait.SpanContext(); len(messages) == 1 && !trace.SpanContextFromContext(ctx).IsValid() {
				ctx = trace.ContextWithSpan(ctx, wait)
			}
		}
		var call trace.Span
		ctx, call = p.tracer.Start(ctx, request.Method+" "+p.Config.To, about, trace.WithSpanKind(trace.SpanKindClient), trace.WithLinks(links...))
		end = func(err error) {
			if call.SetAttributes(attribute.Stringer("paceline.verdict", verdict.Of(err).Kind)); err != nil {
				call.SetStatus(codes.Error, err.Error())
			}
			call.End()
		}
	}
	if trace.SpanContextFromContext(ctx).IsValid() {
		if request.Header == nil {
			request.Header = http.Header{}
		}
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	}
	return end
}
