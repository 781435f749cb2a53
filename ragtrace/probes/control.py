"""The hooks with which setup steps change a test target: an object's methods, or routes under a URL."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import httpx

from ragtrace.collector.settings import is_loopback
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.evaluation.config import EvalConfig, is_url
from ragtrace.targets.base import Target
from ragtrace.targets.endpoint import with_variables
from ragtrace.targets.function import load_object
from ragtrace.targets.reference import ReferenceTarget

Hook = Literal["set_user", "set_document", "fail_acl", "reset"]

_ROUTES: dict[Hook, str] = {"set_user": "user", "set_document": "document", "fail_acl": "acl", "reset": "reset"}
_NO_SUCH_ROUTE = (404, 405, 501)
# How a hook says that it does not take these arguments, as one with no deny lists does when it is given `deny`.
_DECLINING_STATUSES = (400, 422, 501)
_DECLINING_ERRORS = (NotImplementedError, TypeError, ValueError)


class CannotRunError(Exception):
    """This environment cannot do what a sample needs. The message says why, and holds no name."""


class ControlError(CannotRunError):
    """A hook is there and did not work. Unlike one that is absent, this leaves a probe in doubt."""


class DeclinedError(ControlError):
    """A hook did not take its arguments. It may take the same change in another form."""


class Hooks:
    """Has no hook. The others have some or all."""

    def has(self, hook: Hook) -> bool:
        return False

    def call(self, hook: Hook, **arguments: Any) -> None:
        self.require(hook)
        self._call(hook, arguments)

    def require(self, hook: Hook) -> None:
        if not self.has(hook):
            raise CannotRunError(f"it needs a --control with {hook}")

    def _call(self, hook: Hook, arguments: Mapping[str, Any]) -> None:
        raise NotImplementedError


class _MethodHooks(Hooks):
    def __init__(self, holder: object) -> None:
        self._holder = holder

    def has(self, hook: Hook) -> bool:
        return callable(getattr(self._holder, hook, None))

    def _call(self, hook: Hook, arguments: Mapping[str, Any]) -> None:
        # The first goes by its place, so that the method may call it what it likes.
        first, named = list(arguments.values())[:1], dict(list(arguments.items())[1:])
        try:
            result = getattr(self._holder, hook)(*first, **named)
        except Exception as error:  # Its message may name a user or a document.
            message = f"the control's {hook} raised {type(error).__name__}"
            if arguments and isinstance(error, _DECLINING_ERRORS):
                raise DeclinedError(f"{message} when given {', '.join(arguments)}") from None
            raise ControlError(message) from None
        if hasattr(result, "__await__"):
            getattr(result, "close", lambda: None)()
            raise RagtraceError(f"the control's {hook} is async. It must have done its work when it returns.")


class _RouteHooks(Hooks):
    def __init__(self, url: httpx.URL, headers: Mapping[str, str], timeout: float) -> None:
        self._url, self._headers, self._timeout = url, headers, timeout
        self._exists: dict[Hook, bool] = {"reset": True}
        self._may_mean_the_keys = True

    def has(self, hook: Hook) -> bool:
        """Only a route's first reply tells that it is absent."""
        return self._exists.get(hook, True)

    def _call(self, hook: Hook, arguments: Mapping[str, Any]) -> None:
        url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{_ROUTES[hook]}")
        try:
            response = httpx.post(
                url, json=arguments, headers=self._headers, timeout=self._timeout, trust_env=not is_loopback(url.host)
            )
        except httpx.HTTPError as error:
            raise ControlError(f"the control's /{_ROUTES[hook]} gave no reply ({type(error).__name__})") from None
        status = response.status_code
        if hook == "set_document" and status == httpx.codes.NOT_IMPLEMENTED and self._may_mean_the_keys:
            self._may_mean_the_keys = False  # A second try, with other keys, tells.
        else:
            self._exists.setdefault(hook, status not in _NO_SUCH_ROUTE)
        self.require(hook)
        if not response.is_success:
            failure = DeclinedError if status in _DECLINING_STATUSES else ControlError
            raise failure(f"the control's /{_ROUTES[hook]} answered HTTP {status}")


def open_hooks(config: EvalConfig, target: Target) -> Hooks:
    """After the target is loaded, so that both can come from one file."""
    if isinstance(target, ReferenceTarget):
        return _MethodHooks(target.pipeline.control)
    if config.control is None:
        return Hooks()
    if is_url(config.control):
        return _routes(config.control, config)
    where, _, name = config.control.rpartition(":")
    if not where or not name:
        raise RagtraceError("--control is none of: module:object, file.py:object, an http(s) URL")
    control = _MethodHooks(load_object(where, name))
    if not control.has("reset"):
        raise InputError(where, "", f"has no {name} with a method reset. Its others may be: {_other_hooks()}.")
    return control


def _routes(address: str, config: EvalConfig) -> _RouteHooks:
    try:
        url, target = httpx.URL(address), httpx.URL(config.target if config.is_endpoint and config.target else "")
    except httpx.InvalidURL:
        url = target = httpx.URL()
    if not url.host:
        raise RagtraceError("--control is not a URL such as http://localhost:8000/control")
    # The target's headers may be credentials, which no other server gets.
    same_server = (url.scheme, url.netloc) == (target.scheme, target.netloc)
    headers = {name: with_variables(name, value) for name, value in config.headers.items() if same_server}
    return _RouteHooks(url, headers, config.timeout)


def _other_hooks() -> str:
    return ", ".join(hook for hook in get_args(Hook) if hook != "reset")
