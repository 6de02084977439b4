"""How to reach a server, with every reference filled in."""

import base64
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from tollhouse.config.model import ServerConfig
from tollhouse.config.references import SERVER_KEYS, Resolver
from tollhouse.config.settings import Settings
from tollhouse.config.values import check_http_url
from tollhouse.text import digest
from tollhouse_adapters import jsonio
from tollhouse_adapters.servers.stdio import Command
from tollhouse_adapters.servers.web import Address

# Wider than the rule for arguments: here a name such as MAPS_KEY or X-Auth does mean a credential.
_SECRET_SETTING = re.compile(r"(?i)pass|secret|token|auth(?!or(?!iz))|credential|cookie|key|(?:^|[-_])(?:pat|sig|dsn)$")


@dataclass(frozen=True)
class Launch:
    """Equal for two configs exactly if a running connection can be kept."""

    way: Command | Address
    transport: str
    protocol: str
    shared: bool
    questions: tuple[str, ...]  # The client capabilities that the server may use.
    limit: int
    #: Says which server this is, from the config as written: it holds no secret and survives a rotated one.
    fingerprint: str


def prepare(settings: Settings, secret: Callable[[str], str | None]) -> tuple[dict[str, Launch], set[str]]:
    """Each server's launch, and all the credentials among them."""
    resolver = Resolver(settings.document, secret)
    launches = {name: _launch(settings, name, config, resolver) for name, config in settings.config.servers.items()}
    literal = {value for launch in launches.values() for value in _credentials(launch.way)}
    return launches, resolver.credentials | literal


def fingerprint(config: ServerConfig) -> str:
    return digest(jsonio.dumps(config.model_dump(include={*SERVER_KEYS, "transport"}), sort=True))[:32]


def _launch(settings: Settings, name: str, config: ServerConfig, resolver: Resolver) -> Launch:
    def fill(text: str, *where: str | int) -> str:
        return resolver.fill(("servers", name, *where), text)

    def url(text: str, key: str) -> str:
        try:
            check_http_url(text := fill(text, key))
        except ValueError as error:
            raise settings.document.error(("servers", name, key), str(error)) from None
        return text

    way: Command | Address
    if config.command is not None:
        args = [fill(arg, "args", index) for index, arg in enumerate(config.args)]
        env = {key: fill(value, "env", key) for key, value in config.env.items()}
        cwd = settings.local_path(fill(config.cwd or ".", "cwd"))
        way = Command((os.path.expanduser(fill(config.command, "command")), *args), env, str(cwd))
    else:
        headers = {key: fill(value, "headers", key).strip() for key, value in config.headers.items()}
        for key, value in headers.items():
            if not value.isprintable():
                raise settings.document.error(("servers", name, "headers", key), "a header must be one line of text.")
        address = url(config.url or "", "url")
        if "@" in urlsplit(address).netloc and "authorization" in map(str.lower, headers):
            raise settings.document.error(("servers", name, "url"), "has a login, and so do `headers`. Remove one.")
        ca_file = config.ca_file and str(settings.local_path(fill(config.ca_file, "ca_file")))
        way = Address(address, headers, config.proxy and url(config.proxy, "proxy"), ca_file)
    allowed = {"elicitation": config.elicitation, "sampling": config.sampling, "roots": config.roots != "never"}
    questions = tuple(ability for ability, on in allowed.items() if on)
    protocol = "legacy" if config.transport == "sse" else config.protocol
    limit = settings.config.max_result_size
    return Launch(way, config.transport, protocol, config.shared, questions, limit, fingerprint(config))


def _credentials(way: Command | Address) -> Iterator[str]:
    """Values that are credentials by their name or their place, even where the config spells them out."""
    if isinstance(way, Command):
        named = [*way.env.items(), *(arg.partition("=")[::2] for arg in way.argv if arg.startswith("-"))]
        named += [pair for pair in zip(way.argv, way.argv[1:], strict=False) if re.fullmatch(r"-[\w-]+", pair[0])]
        named += [(found[1], found[2]) for arg in way.argv if (found := re.fullmatch(r"([\w-]+): ?([^/].*)", arg))]
        urls = [*way.argv, *way.env.values()]
    else:
        named, urls = list(way.headers.items()), [way.url, way.proxy or ""]
    for url in urls:
        if login := re.search(r"://([^/\s:@]*)(?::([^/\s]*))?@", url):
            yield from (login[2], unquote(login[2])) if login[2] else ()
            yield base64.b64encode(unquote(f"{login[1]}:{login[2] or ''}").encode()).decode()
        if "://" in url:
            pairs = re.findall(r"[?&]([^=&#]+)=([^&#]*)", url)
            named += [*pairs, *((key, unquote(value)) for key, value in pairs)]
    for key, value in named:
        if _SECRET_SETTING.search(key) and not value.startswith("--") and not os.path.exists(value):
            yield value.partition(" ")[2].strip() if re.match(r"(?i)(bearer|basic|token) ", value) else value
