"""The client's side of MCP authorization: discovery, registration, and the three grants.

A *grant* is a JSON object with the tokens and all that is needed to refresh them. It names its token endpoint, so
that a server cannot later steer a refresh token or a client secret to another authorization server.
"""

import base64
import hashlib
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote_plus, urlencode, urlsplit

from tollhouse_adapters import jsonio, wire
from tollhouse_adapters.jsonio import Json
from tollhouse_adapters.servers.transport import ServerError
from tollhouse_adapters.servers.web import Address, exchange

_WELL_KNOWN = "/.well-known/"
_JSON = {"Accept": "application/json"}


class OAuthError(Exception):
    """The message is a clause for a person."""


class GrantRefused(OAuthError):
    """The authorization server will not honour this grant again."""


def secrets_in(grant: Json) -> list[str]:
    return [grant[name] for name in ("access_token", "refresh_token", "client_secret") if grant.get(name)]


@dataclass(frozen=True)
class OAuthClient:
    server: Address
    grant: str
    client_id: str | None = None
    client_secret: str | None = None
    scopes: tuple[str, ...] | None = None
    issuer: str | None = None
    authorization_url: str | None = None
    token_url: str | None = None

    @property
    def is_interactive(self) -> bool:
        return self.grant == "authorization_code"

    @property
    def resource(self) -> str:
        parts = urlsplit(self.server.url)
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path if parts.path != '/' else ''}"

    @property
    def audience(self) -> str:
        """What a grant is good for. When any of it changes in the config, the old grant is not used."""
        terms = [self.resource, self.grant, self.client_id, self.scopes, self.issuer, self.token_url]
        return hashlib.sha256(jsonio.dumps(terms)).hexdigest()

    async def first_grant(self) -> Json:
        """By client credentials."""
        return await self.refresh(await self._discover())

    async def begin(self, redirect_uri: str, state: str) -> tuple[str, Json]:
        """The URL to send a person to, and what `finish` will need."""
        flow = await self._discover()
        if not flow["authorization_url"] or "S256" not in flow["challenges"]:
            raise OAuthError("the authorization server does not offer the authorization code flow with PKCE S256")
        if self.client_id is None:
            flow |= await self._register(flow, redirect_uri)
        flow |= {"redirect_uri": redirect_uri, "state": state, "verifier": secrets.token_urlsafe(48)}
        challenge = base64.urlsafe_b64encode(hashlib.sha256(flow["verifier"].encode()).digest()).rstrip(b"=")
        query = {name: flow[name] for name in ("client_id", "redirect_uri", "state", "resource", "scope") if flow[name]}
        query |= {"response_type": "code", "code_challenge": challenge.decode(), "code_challenge_method": "S256"}
        if "offline_access" in flow["scope"].split():
            query["prompt"] = "consent"  # OpenID providers drop that scope without it.
        url = flow["authorization_url"]
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}", flow

    async def finish(self, flow: Json, answer: Mapping[str, str]) -> Json:
        """Trade the query of the redirect for a grant."""
        if not secrets.compare_digest(answer.get("state", "").encode(), flow["state"].encode()):
            raise OAuthError("this answer belongs to another login")
        # RFC 9207: an answer from one authorization server must not be taken to another.
        if flow["issuer"] and answer.get("iss", None if flow["names_itself"] else flow["issuer"]) != flow["issuer"]:
            raise OAuthError("the answer does not come from the authorization server that was asked")
        if "code" not in answer:
            raise OAuthError(f"the authorization server refused: {_said(dict(answer))}")
        form = {"code": answer["code"], "redirect_uri": flow["redirect_uri"], "code_verifier": flow["verifier"]}
        kept = {name: value for name, value in flow.items() if name not in ("state", "verifier")}
        return await self._token(kept, {"grant_type": "authorization_code", **form})

    async def refresh(self, grant: Json) -> Json:
        if not self.is_interactive:
            return await self._token(grant, {"grant_type": "client_credentials", "scope": grant["scope"]})
        if not grant.get("refresh_token"):
            raise GrantRefused("its token has ended, and came without a refresh token")
        return await self._token(grant, {"grant_type": "refresh_token", "refresh_token": grant["refresh_token"]})

    async def _token(self, grant: Json, form: Json) -> Json:
        headers = {**_JSON, "Content-Type": "application/x-www-form-urlencoded"}
        id, secret = grant["client_id"], self.client_secret or grant.get("client_secret")
        if secret and grant["auth_method"] == "client_secret_basic":
            headers["Authorization"] = (
                "Basic " + base64.b64encode(f"{quote_plus(id)}:{quote_plus(secret)}".encode()).decode()
            )
        else:
            form |= {"client_id": id, "client_secret": secret}
        body = urlencode({name: value for name, value in {**form, "resource": grant["resource"]}.items() if value})
        status, answer = await self._json("POST", grant["token_url"], headers, body.encode())
        token, lifetime, now = answer.get("access_token"), str(answer.get("expires_in")), time.time()
        if status != 200 or type(token) is not str or not re.fullmatch(r"[!-~]+", token):
            # A wrong secret in the config is no reason to throw a person's login away.
            ended = answer.get("error") in ("invalid_grant", "bad_refresh_token")
            ended |= answer.get("error") == "invalid_client" and self.client_id is None
            raise (GrantRefused if ended else OAuthError)(f"the token endpoint answered {status}: {_said(answer)}")
        seconds = float(lifetime) if re.fullmatch(r"\d{1,10}(\.\d+)?", lifetime) else 0
        refresh = answer["refresh_token"] if type(answer.get("refresh_token")) is str else grant.get("refresh_token")
        renew_at = now + seconds - min(60, seconds / 4) if seconds else None
        return grant | {"access_token": token, "refresh_token": refresh, "issued": now, "renew_at": renew_at}

    async def _register(self, flow: Json, redirect_uri: str) -> Json:
        if not flow["registration_url"]:
            raise OAuthError("the authorization server does not register clients: set `oauth.client_id`")
        is_local = urlsplit(redirect_uri).scheme == "http"
        request = {
            "client_name": "Tollhouse",
            "application_type": "native" if is_local else "web",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none" if "none" in flow["auth_methods"] else flow["auth_method"],
        }
        headers = {**_JSON, "Content-Type": "application/json"}
        status, answer = await self._json("POST", flow["registration_url"], headers, jsonio.dumps(request))
        if status not in (200, 201) or type(answer.get("client_id")) is not str:
            raise OAuthError(f"registering failed with {status} ({_said(answer)}): set `oauth.client_id`")
        secret = answer["client_secret"] if type(answer.get("client_secret")) is str else None
        method = answer.get("token_endpoint_auth_method", flow["auth_method"])
        return {"client_id": answer["client_id"], "client_secret": secret, "auth_method": method}

    async def _discover(self) -> Json:
        if self.token_url:
            about, scope = {"resource": self.resource}, ""
            metadata: Json = {"issuer": self.issuer, "code_challenge_methods_supported": ["S256"]}
            metadata |= {"authorization_endpoint": self.authorization_url, "token_endpoint": self.token_url}
        else:
            about, scope = await self._protected_resource()
            issuers = _texts(about, "authorization_servers") or [_origin(self.server.url)]
            metadata = await self._authorization_server(self.issuer or issuers[0])
            if self.is_interactive and scope and "offline_access" in _texts(metadata, "scopes_supported"):
                scope += "" if "offline_access" in scope.split() else " offline_access"
        methods = _texts(metadata, "token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        urls = {f"{name}_url": metadata.get(f"{name}_endpoint") for name in ("authorization", "token", "registration")}
        if not urls["token_url"]:
            raise OAuthError("the authorization server's metadata names no token endpoint")
        return {name: url and self._checked(url) for name, url in urls.items()} | {
            "issuer": metadata["issuer"],
            "names_itself": metadata.get("authorization_response_iss_parameter_supported") is True,
            "challenges": _texts(metadata, "code_challenge_methods_supported"),
            "auth_methods": methods,
            "auth_method": "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post",
            "client_id": self.client_id,
            "resource": about.get("resource", self.resource),
            "scope": scope if self.scopes is None else " ".join(self.scopes),
        }

    async def _protected_resource(self) -> tuple[Json, str]:
        """The server's RFC 9728 metadata, if it has any, and the scope that it asks for."""
        probe = jsonio.dumps({"jsonrpc": "2.0", "id": 0, "method": "ping"})
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        _, answered, _ = await self._send(self.server, "POST", headers, probe)
        found = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]+))', answered.get("www-authenticate", ""))
        challenge = {name.lower(): quoted or bare for name, quoted, bare in found}
        root = f"{_origin(self.server.url)}{_WELL_KNOWN}oauth-protected-resource"
        usual = [root + urlsplit(self.resource).path.rstrip("/"), root]
        about = await self._first([challenge["resource_metadata"]] if "resource_metadata" in challenge else usual) or {}
        # Or a server could get us to fetch a token for another one, and be handed it.
        named = str(about.get("resource", self.resource)).rstrip("/")
        if not (self.resource.rstrip("/") + "/").startswith(named + "/") or _origin(named) != _origin(self.resource):
            raise OAuthError("the server's metadata is about another resource")
        return about, challenge.get("scope") or " ".join(_texts(about, "scopes_supported"))

    async def _authorization_server(self, issuer: str) -> Json:
        origin, path = _origin(self._checked(issuer)), urlsplit(issuer).path.rstrip("/")
        urls = [f"{origin}{_WELL_KNOWN}{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")]
        metadata = await self._first([*urls, f"{origin}{path}{_WELL_KNOWN}openid-configuration"])
        if metadata is None:
            raise OAuthError(f"{issuer} has no OAuth metadata: set `oauth.issuer`, or `oauth.token_url`")
        # The root with and without its slash has the same metadata URL, so neither can pose as the other.
        if str(metadata.get("issuer")).removesuffix("/") != issuer.removesuffix("/"):
            raise OAuthError(f"the metadata of {issuer} names another issuer")
        return metadata

    async def _first(self, urls: list[str]) -> Json | None:
        for url in dict.fromkeys(urls):
            status, answer = await self._json("GET", self._checked(url), _JSON, None)
            if status == 200 and answer:
                return answer
        return None

    def _checked(self, url: object) -> str:
        """A URL that a server chose. It is fetched, or opened in a person's browser."""
        configured = url in (self.token_url, self.issuer, self.authorization_url)
        schemes = "https?" if configured or self.server.url.startswith("http:") else "https"
        if type(url) is not str or not re.fullmatch(rf"{schemes}://[\w.:\[\]-]+(?:[/?][!-~]*)?", url, re.ASCII):
            raise OAuthError(f"the server's metadata has a URL that is malformed or not https: {str(url)[:100]!r}")
        return url

    async def _json(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> tuple[int, Json]:
        """The server's own headers are left out: this may be another host."""
        status, _, answer = await self._send(replace(self.server, url=url, headers={}), method, headers, body)
        try:
            return status, wire.member(jsonio.loads(answer))
        except ValueError:
            return status, {}

    async def _send(
        self, address: Address, method: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, Mapping[str, str], bytes]:
        try:
            return await exchange(address, method, headers, body)
        except (ServerError, ValueError) as error:
            raise OAuthError(f"{_origin(address.url)} {error}") from None


def _origin(url: str) -> str:
    return "/".join(url.partition("?")[0].split("/")[:3]).lower()


def _texts(document: Json, name: str) -> list[str]:
    value = document.get(name)
    return [item for item in value if type(item) is str] if type(value) is list else []


def _said(answer: Json) -> str:
    return (
        ": ".join(str(answer[name])[:200] for name in ("error", "error_description") if name in answer) or "no reason"
    )
