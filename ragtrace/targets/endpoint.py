"""A target behind HTTP: one POST of JSON for each query, answered with JSON or with server-sent events."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import replace

import httpx

from ragtrace._util.retries import retry_after
from ragtrace.collector.settings import is_loopback
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import sha256_hex
from ragtrace.targets.base import UNREACHABLE, Query, TargetAnswer, TargetError, http_status, timed_out
from ragtrace.targets.fields import Fields, contents_of, parse_json
from ragtrace.targets.streams import Stream, is_stream

_LARGEST_REPLY_BYTES = 16 * 2**20

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class EndpointTarget:
    def __init__(
        self,
        url: str,
        fields: Mapping[str, str],
        headers: Mapping[str, str],
        timeout: float,
        body: Mapping[str, object] | None = None,
    ) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if not self._url.host:
            raise RagtraceError("the target is not a URL such as http://localhost:8000/query")
        self._fields = Fields(fields, body)
        self._headers = {name: with_variables(name, value) for name, value in headers.items()}
        self._timeout = timeout
        # A proxy from the environment cannot reach this machine's loopback.
        self._client = httpx.Client(
            timeout=timeout, trust_env=not is_loopback(self._url.host), limits=httpx.Limits(max_connections=None)
        )
        # A password or a query string may be a credential, yet the query may also choose the system under test.
        self.identity = {"kind": "endpoint", "url": str(self._url.copy_with(userinfo=b"", query=None, fragment=None))}
        if fields or body or self._url.query:
            settings = (sorted(fields.items()), self._url.query, *sorted((body or {}).items()))
            self.identity["settings_sha256"] = sha256_hex(repr(settings))

    def ask(self, query: Query, traceparent: str) -> TargetAnswer:
        body, identity_headers = self._fields.request(query)
        response, content, failure = self._post(body, self._headers | identity_headers | {"traceparent": traceparent})
        text = content.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
        if is_stream(response.headers.get("content-type", ""), text):
            return self._from_stream(response, Stream(text, self._fields), failure)
        reply, unread = parse_json(text)
        try:
            if failure:
                raise failure
            _require_success(response)
            if reply is None:
                raise TargetError("the reply is not JSON")
            answer = self._fields.answer(reply)
        except TargetError as error:
            error.delivered, error.partial = contents_of([reply, unread]), self._fields.sources([reply])
            raise
        return replace(answer, besides=contents_of([reply, unread], without=answer.text))

    def close(self) -> None:
        self._client.close()

    def _from_stream(self, response: httpx.Response, stream: Stream, failure: TargetError | None) -> TargetAnswer:
        try:
            # A server may drop the connection, or hold it open, once its stream has ended.
            if failure and not (failure.retry and stream.has_ended):
                raise failure
            _require_success(response)
            return stream.answer()
        except TargetError as error:
            error.delivered, error.partial = stream.contents(), self._fields.sources(stream.parts)
            raise

    def _post(self, body: object, headers: Mapping[str, str]) -> tuple[httpx.Response, bytes, TargetError | None]:
        """What came, and why it is not all, if it is not. Raises TargetError if nothing came."""
        deadline, content = time.monotonic() + self._timeout, bytearray()
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        response = failure = None
        try:
            with self._client.stream("POST", self._url, json=body, headers=encoded) as response:
                for part in response.iter_bytes():
                    content += part
                    if len(content) > _LARGEST_REPLY_BYTES:
                        failure = TargetError(f"the reply is larger than {_LARGEST_REPLY_BYTES // 2**20} MiB")
                        break
                    # httpx times each read, so a reply that trickles would never time out.
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            failure = TargetError(UNREACHABLE, retry=True, detail=str(error))
        except httpx.TimeoutException:
            failure = timed_out(self._timeout)
        except httpx.HTTPError as error:
            failure = TargetError(f"the exchange broke off ({type(error).__name__})", retry=True)
        if response is None:
            assert failure
            raise failure
        return response, bytes(content), failure


def _require_success(response: httpx.Response) -> None:
    if not response.is_success:
        passing = response.status_code in (408, 429) or response.is_server_error
        raise TargetError(http_status(response.status_code), retry=passing, pause=retry_after(response.headers) or 0)


def with_variables(name: str, value: str) -> str:
    for variable in _VARIABLE.findall(value):
        if variable not in os.environ:
            raise RagtraceError(f"the header {name} needs the environment variable {variable}, which is not set")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], value).strip()
