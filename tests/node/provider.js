// A real OpenID provider on loopback, driven by tests/support/provider.py.
// Usage: node provider.js PORT. Routes under /test/ change it while it runs; the rest is oidc-provider's.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const issuer = `http://127.0.0.1:${port}`;
const state = { accounts: {}, clients: [], keys: [newKey()], lifetime: 3600, refresh: true, down: false, slim: false };
const requests = [];
let provider, handle;

function newKey() {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  return { ...privateKey.export({ format: "jwk" }), kid: randomUUID(), alg: "RS256", use: "sig" };
}

// Grants, sessions and registered clients are kept here, so that they outlive a change of keys or clients.
const stored = new Map();
class Adapter {
  constructor(model) { this.model = model; }
  async upsert(id, value) { stored.set(`${this.model}:${id}`, value); }
  async find(id) { return stored.get(`${this.model}:${id}`); }
  async findByUid(uid) { return [...stored].find(([key, value]) => key.startsWith("Session:") && value.uid === uid)?.[1]; }
  async consume(id) { (await this.find(id)).consumed = Math.floor(Date.now() / 1000); }
  async destroy(id) { stored.delete(`${this.model}:${id}`); }
  async revokeByGrantId(id) { for (const [key, value] of stored) if (value.grantId === id) stored.delete(key); }
}

function build() {
  const day = 86400;
  provider = new Provider(issuer, {
    adapter: Adapter,
    clients: state.clients,
    jwks: { keys: state.keys },
    cookies: { keys: ["for tests only"] },
    scopes: ["openid", "offline_access", "mcp"],
    claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["name", "groups"] },
    conformIdTokenClaims: state.slim,
    findAccount: (_, sub) => state.accounts[sub] && { accountId: sub, claims: () => ({ ...state.accounts[sub], sub }) },
    extraTokenClaims: (_, token) => state.accounts[token.accountId],
    issueRefreshToken: (_, client) => state.refresh && client.grantTypeAllowed("refresh_token"),
    rotateRefreshToken: true,
    expiresWithSession: () => false,
    clientBasedCORS: () => false,
    renderError: (context, error) => { context.body = error; },
    ttl: {
      AccessToken: () => state.lifetime, ClientCredentials: () => state.lifetime,
      IdToken: 3600, RefreshToken: day, Grant: day, Session: day, Interaction: 3600,
    },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        enabled: true,
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ scope: "mcp", audience, accessTokenFormat: "jwt" }),
      },
    },
  });
  provider.use(async (context, next) => {
    await next();
    const { grant_type, resource } = context.oidc?.params ?? {};
    const client_id = context.oidc?.client?.clientId;
    requests.push({ path: context.path, status: context.status, grant_type, resource, client_id });
  });
  handle = provider.callback();
}

async function interact(request, response) {
  const { params, prompt, session, grantId } = await provider.interactionDetails(request, response);
  if (prompt.name === "login" && request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<title>Provider</title><form method="post"><input name="login"><button>Continue</button></form>');
  }
  if (prompt.name === "login") {
    const accountId = new URLSearchParams(await text(request)).get("login");
    const result = state.accounts[accountId] ? { login: { accountId } } : { error: "access_denied" };
    return provider.interactionFinished(request, response, result);
  }
  const grant = grantId ? await provider.Grant.find(grantId) : new provider.Grant({ accountId: session.accountId, clientId: params.client_id });
  grant.addOIDCScope(prompt.details.missingOIDCScope ?? []);
  for (const [resource, scopes] of Object.entries(prompt.details.missingResourceScopes ?? {})) grant.addResourceScope(resource, scopes);
  return provider.interactionFinished(request, response, { consent: { grantId: await grant.save() } });
}

async function control(request, response) {
  const { rotate, forget, ...changes } = await json(request);
  Object.assign(state, changes);
  if (rotate) state.keys = [newKey(), ...(rotate === "keep" ? state.keys : [])];
  if (forget) for (const [key, value] of stored) if (value.accountId === forget) stored.delete(key);
  if (rotate || "clients" in changes || "slim" in changes) build();
  response.end(JSON.stringify({ requests, key: state.keys[0] }));
}

build();
createServer((request, response) => {
  if (request.url === "/test/state") return control(request, response);
  if (state.down) return response.writeHead(503).end();
  if (!request.url.startsWith("/interaction/")) return handle(request, response);
  return interact(request, response).catch((error) => response.writeHead(400).end(String(error)));
}).listen(port, "127.0.0.1");
