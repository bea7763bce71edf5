// A Genkit flow with one tool. CommonJS, because only `require` searches NODE_PATH.
const { openAICompatible } = require("@genkit-ai/compat-oai");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-http");
const { BatchSpanProcessor } = require("@opentelemetry/sdk-trace-base");
const { genkit, z } = require("genkit");
const { enableTelemetry, flushTracing } = require("genkit/tracing");

const [serverUrl, question, toolErrorMode] = process.argv.slice(2);
const ai = genkit({ plugins: [openAICompatible({ name: "openai", apiKey: "none", baseURL: serverUrl })] });

const lookupOrder = ai.defineTool(
  { name: "lookup_order", description: "Look up an order.", inputSchema: z.object({ order_id: z.string() }) },
  async ({ order_id }) => {
    const response = await fetch(`${serverUrl}/orders/${order_id}`);
    const text = await response.text();
    if (response.ok) return text;
    // An exception in a tool ends `generate`. The model sees only an error that the tool returns.
    if (toolErrorMode === "throw") throw new Error(text);
    return { error: text };
  },
);

const runSupportFlow = ai.defineFlow("support", async (prompt) => {
  return (await ai.generate({ model: "openai/gpt-4o", prompt, tools: [lookupOrder], maxTurns: 10 })).text;
});

async function main() {
  const spanProcessors = [new BatchSpanProcessor(new OTLPTraceExporter())];
  await enableTelemetry({ serviceName: "genkit", autoDetectResources: false, spanProcessors });
  console.log(await runSupportFlow(question).catch(String));
  await flushTracing();
}

main();
