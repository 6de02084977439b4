// Lists the tools and calls one with the TypeScript SDK's client, and prints {tools, result, progress} as JSON.
// Usage: [TOKEN=...] node sdk-client.js URL TOOL ARGUMENTS_AS_JSON. A URL that ends in /sse uses the older transport.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [url, name, args] = process.argv.slice(2);
const headers = process.env.TOKEN ? { Authorization: `Bearer ${process.env.TOKEN}` } : {};
const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;

const client = new Client({ name: "typescript-test-client", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { colour: "red" } }));
await client.connect(new Transport(new URL(url), { requestInit: { headers } }));

const progress = [];
const { tools } = await client.listTools();
const result = await client.callTool({ name, arguments: JSON.parse(args) }, undefined, {
  onprogress: (update) => progress.push(update),
});
console.log(JSON.stringify({ tools, result, progress }));
await client.close();
