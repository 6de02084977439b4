// The TypeScript SDK's client, given nothing but a URL. Usage: node oauth-client.js URL TOOL
// It prints {open: URL} when a person is needed. For each line on stdin it calls the tool, and prints {text}.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, name] = process.argv.slice(2);
const callback = createServer((_, response) => response.end("Connected")).listen(0, "127.0.0.1");
await once(callback, "listening");
const redirectUrl = `http://127.0.0.1:${callback.address().port}/callback`;
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => { kept.client = client; },
  tokens: () => kept.tokens,
  saveTokens: (tokens) => { kept.tokens = tokens; },
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => { kept.verifier = verifier; },
  redirectToAuthorization: (open) => console.log(JSON.stringify({ open })),
};

async function connect() {
  const client = new Client({ name: "typescript-test-client", version: "1" });
  const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
  try {
    await client.connect(transport);
    return client;
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    const [request] = await once(callback, "request");
    await transport.finishAuth(new URL(request.url, redirectUrl).searchParams.get("code"));
    return connect();
  }
}

const client = await connect();
for await (const text of createInterface({ input: process.stdin })) {
  const result = await client.callTool({ name, arguments: { text } });
  console.log(JSON.stringify({ text: result.content[0].text }));
}
process.exit();
