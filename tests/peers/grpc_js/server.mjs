// The server that tests/support/grpc_conformance.py describes. Usage: node server.mjs PORT
import { hash } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { Metadata, Server, ServerCredentials } from "@grpc/grpc-js";

/** Encodes a length-delimited protobuf field of under 128 bytes. */
function encodeField(number, ...parts) {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([(number << 3) | 2, content.length]), content]);
}

function encodeRetryStatus(seconds) {
  const retryInfo = encodeField(1, [1 << 3, seconds]);
  return encodeField(3, encodeField(1, "type.googleapis.com/google.rpc.RetryInfo"), encodeField(2, retryInfo));
}

async function handleExport(call, respond) {
  const script = JSON.parse(call.metadata.get("x-script")[0]);
  await setTimeout(script.delay_ms ?? 0);
  if (!script.code) return respond(null, encodeField(1, encodeField(2, hash("sha256", call.request))));
  const metadata = new Metadata();
  if (script.retry_after) metadata.set("grpc-status-details-bin", encodeRetryStatus(script.retry_after));
  respond({ code: script.code, details: script.message ?? "", metadata });
}

const passBytes = (bytes) => bytes;
const server = new Server();
server.register("/opentelemetry.proto.collector.trace.v1.TraceService/Export", handleExport, passBytes, passBytes, "unary");
server.bindAsync(`127.0.0.1:${process.argv[2]}`, ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
});
