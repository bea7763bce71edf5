// One run whose tool succeeds at the second attempt. The argument selects the exporter: http (JSON), proto or grpc.
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT_CONTEXT, SpanStatusCode, trace } from "@opentelemetry/api";
import { BatchSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";

const { OTLPTraceExporter } = await import(`@opentelemetry/exporter-trace-otlp-${process.argv[2]}`);
const provider = new TracerProvider({ spanProcessors: [new BatchSpanProcessor({ exporter: new OTLPTraceExporter() })] });
const tracer = provider.getTracer("agent");

const root = tracer.startSpan("invoke_agent news", {
  attributes: { "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "news" },
});

async function recordCall(name, attributes, error) {
  const span = tracer.startSpan(name, { attributes }, trace.setSpan(ROOT_CONTEXT, root));
  await sleep(5);
  if (error) {
    span.recordException(error);
    span.setStatus({ code: SpanStatusCode.ERROR, message: error.message });
  }
  span.end();
}

const fetchArticle = {
  "gen_ai.operation.name": "execute_tool",
  "gen_ai.tool.name": "fetch_article",
  "gen_ai.tool.call.arguments": '{"id": 7}',
};
await recordCall("execute_tool fetch_article", fetchArticle, new Error("The request timed out"));
// Truncated inside a surrogate pair, as a length limit does.
await recordCall("execute_tool fetch_article", { ...fetchArticle, "gen_ai.tool.call.result": "News 📰".slice(0, 6) });
await recordCall("chat gpt-4o", { "gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 120 });
root.end();
await provider.shutdown();
