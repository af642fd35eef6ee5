"""From a cluster's URL to its nodes. No error here shows the URL, which may hold credentials."""

import dataclasses
import re
import ssl
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from elastic_transport import NodeConfig
from elastic_transport.client_utils import basic_auth_to_header, url_to_node_config

from lshknn.errors import InvalidInput
from lshknn.names import check_key

CONNECTIONS = 64  # kept open to each node
# The credentials run to the first "@", so that an API key's "/" needs no escaping.
_URL = re.compile(r"\w+\+(https?)://(?:([^@]*)@)?([^/?#@]+)(/[^?#@]*)?(?:\?(.*))?", re.IGNORECASE | re.DOTALL)


class Address(NamedTuple):
    nodes: list[NodeConfig]
    prefix: str | None


def parse(url: str, api_key: str | None, ca: str | None, prefix: str | None) -> Address:
    """What is given beside the URL overrides what is in it."""
    if not (match := _URL.fullmatch(url.strip())) or re.search("[?&](ca|prefix)=", match[2] or ""):
        raise InvalidInput(
            "a cluster's URL is elasticsearch+https://[user:password@]host:port[,host:port...], with any other @ as %40"
        )
    scheme, credentials, hosts, path, query = match.groups("")
    options = dict(parse_qsl(query, keep_blank_values=True))
    if not options.keys() <= {"ca", "prefix"}:
        raise InvalidInput("a cluster's URL takes only the options `ca` and `prefix`")
    settings: dict[str, Any] = {
        "headers": _authorization(credentials, api_key),
        "ssl_context": _trust(scheme.lower(), ca or options.get("ca")),
        "connections_per_node": CONNECTIONS,
    }
    try:
        nodes = [url_to_node_config(f"{scheme}://{host.strip()}{path}", True) for host in hosts.split(",")]
    except ValueError:
        raise InvalidInput("a host or port in the cluster's URL is malformed") from None
    nodes = list(dict.fromkeys(nodes))
    return Address(
        [dataclasses.replace(node, **settings) for node in nodes], options.get("prefix") if prefix is None else prefix
    )


def _authorization(credentials: str, api_key: str | None) -> dict[str, str]:
    user, colon, password = map(unquote, credentials.partition(":"))
    if credentials and not colon:
        raise InvalidInput("credentials in a cluster's URL are user:password@, or :API_KEY@")
    if key := api_key or (not user and password):
        return {"authorization": f"ApiKey {check_key(key)}"}
    return {"authorization": basic_auth_to_header((user, password))} if user else {}


def _trust(scheme: str, ca: str | None) -> ssl.SSLContext | None:
    if scheme == "http":
        if ca:
            raise InvalidInput("`ca` is for a URL with +https")
        return None
    try:
        context = ssl.create_default_context(cafile=ca or None)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"`ca` must be a file of PEM certificates: {error}") from None
    # Python 3.13 turns this on, and the CA that Elasticsearch generates for itself lacks an extension that it wants.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
