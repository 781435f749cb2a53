"""The one door to LiteLLM: time-outs, retries, usage, and errors that never quote a prompt or a reply."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import sleep
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ragtrace._util.retries import Backoff, retry_after
from ragtrace.contract.errors import MissingExtraError, RagtraceError

_BACKOFF = Backoff(first=0.5, longest=30, longest_asked=30)
_EMBEDDING_BATCH = 64
_ADVICE = {
    "AuthenticationError": "check the API key",
    "NotFoundError": "check the model's name and api_base",
    "BadRequestError": "check the model's name, which starts with its provider, as in openai/NAME",
    "UnsupportedParamsError": "a reasoning model may need temperature: null",
    "ContextWindowExceededError": "the prompt is too long for the model",
    "ContentPolicyViolationError": "the provider's content filter stopped the call",
    "RateLimitError": "lower the concurrency or raise retries",
    "Timeout": "raise timeout if the model is slow",
    "APIConnectionError": "check api_base and that the server runs",
    "InternalServerError": "check api_base and that the server runs",
}


class ModelError(RagtraceError):
    """A model call that failed, after any retries."""


class ModelConfig(BaseModel):
    """A LiteLLM model. A plain string stands for `{model: STRING}`."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    model: str = Field(min_length=1)
    api_base: str | None = None
    api_key_env: str | None = None
    timeout: float = Field(default=60, gt=0)
    retries: int = Field(default=2, ge=0)
    # None leaves it to the provider. So does the default, for a model that takes no other than its own.
    temperature: float | None = Field(default=0, ge=0)
    max_tokens: int = Field(default=512, gt=0)
    input_cost_per_million: float | None = Field(default=None, ge=0)
    output_cost_per_million: float | None = Field(default=None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: object) -> object:
        return {"model": data} if isinstance(data, str) else data


@dataclass(frozen=True, slots=True)
class Usage:
    """What model calls consumed. None is unknown, and a sum with an unknown part is unknown."""

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            _sum(self.input_tokens, other.input_tokens),
            _sum(self.output_tokens, other.output_tokens),
            _sum(self.cost_usd, other.cost_usd),
        )


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    usage: Usage


@dataclass(slots=True)
class Meter:
    usage: Usage


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
_import_lock = threading.Lock()


@contextmanager
def metered() -> Iterator[Meter]:
    """Adds up the calls that this thread or task makes inside the block."""
    meter = Meter(Usage())
    token = _meter.set(meter)
    try:
        yield meter
    finally:
        _meter.reset(token)


def count_usage(usage: Usage) -> Usage:
    """Adds a call to the meter, if one is running."""
    if meter := _meter.get():
        meter.usage += usage
    return usage


def cut_short(model: str, tokens: int, advice: str) -> ModelError:
    """Half a sentence can say the opposite of the whole, so a cut reply is neither an answer nor a refusal."""
    return ModelError(f"{model}: the reply was cut off at the limit of {tokens:,} tokens; {advice}")


class Model:
    """Thread-safe. A missing extra or API key is an error here, not at the first call."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self._api_key = os.environ.get(config.api_key_env) if config.api_key_env else None
        if config.api_key_env and not self._api_key:
            # Its value is not quoted: people paste the key itself there.
            raise RagtraceError(f"{config.model}: the environment variable that api_key_env names is not set")
        if config.api_base and not self._api_key and config.model.startswith("openai/"):
            # Local servers need no key but the client insists on one, and OPENAI_API_KEY is not theirs to see.
            self._api_key = "none"
        self._litellm = _import_litellm()
        is_chosen = "temperature" in config.model_fields_set
        self._temperature = config.temperature if is_chosen or self._takes_temperature() else None

    def complete(self, messages: Sequence[Mapping[str, str]]) -> Completion:
        response = self._call(
            self._litellm.completion,
            messages=[dict(message) for message in messages],
            temperature=self._temperature,
            max_tokens=self.config.max_tokens,
        )
        usage = self._account(response)
        choice = response.choices[0] if response.choices else None
        text, ending = (choice.message.content, choice.finish_reason) if choice else (None, None)
        if ending == "length":
            advice = "raise max_tokens, which a model's reasoning also uses"
            raise cut_short(self.config.model, self.config.max_tokens, advice)
        if ending == "content_filter":
            raise ModelError(f"{self.config.model}: the provider's content filter stopped the reply")
        if not isinstance(text, str) or not text.strip():
            raise ModelError(f"{self.config.model}: the reply holds no text")
        return Completion(text, usage)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _EMBEDDING_BATCH):
            response = self._call(self._litellm.embedding, input=list(texts[start : start + _EMBEDDING_BATCH]))
            self._account(response)
            vectors += [item["embedding"] for item in sorted(response.data, key=lambda item: item["index"])]
        if len(vectors) != len(texts):
            raise ModelError(f"{self.config.model}: {len(texts)} texts were sent and {len(vectors)} vectors came back")
        return vectors

    def _takes_temperature(self) -> bool:
        """Asks LiteLLM's own rules, with no call: they refuse temperature 0 for several reasoning models."""
        # Finding the provider by get_llm_provider would sign in to some of them.
        provider, _, name = self.config.model.partition("/")
        if not name:
            provider, name = self._litellm.model_cost.get(provider, {}).get("litellm_provider", ""), provider
        try:
            self._litellm.get_optional_params(name, custom_llm_provider=provider, temperature=self.config.temperature)
        except Exception as error:  # Any other fault is told by the first call.
            return not isinstance(error, self._litellm.UnsupportedParamsError)
        return True

    def _call(self, function: Callable[..., Any], **arguments: object) -> Any:
        config = self.config
        attempts = 0
        while True:
            attempts += 1
            try:
                return function(
                    model=config.model,
                    api_base=config.api_base,
                    api_key=self._api_key,
                    timeout=config.timeout,
                    max_retries=0,
                    **arguments,
                )
            except Exception as error:
                status = getattr(error, "status_code", None)
                passing = isinstance(status, int) and (status in (408, 429) or status >= 500)
                kind, asked = type(error).__name__, retry_after(getattr(error, "litellm_response_headers", None) or {})
            # Raised outside the handler, so that the provider's message, which may quote the prompt, is not chained.
            if not passing or attempts > config.retries:
                tries = f" after {attempts} attempts" if attempts > 1 else ""
                advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
                raise ModelError(f"{config.model}: {kind}{tries}{advice}")
            sleep(_BACKOFF.pause(attempts, asked))

    def _account(self, response: Any) -> Usage:
        counts = getattr(response, "usage", None)
        # LiteLLM fills in zeros when the server reports nothing, and no real prompt has zero tokens.
        if counts is None or not counts.prompt_tokens:
            return count_usage(Usage(None, None, None))
        sent, received = counts.prompt_tokens, counts.completion_tokens or 0
        return count_usage(Usage(sent, received, self._cost(sent, received)))

    def _cost(self, sent: int, received: int) -> float | None:
        input_price, output_price = self.config.input_cost_per_million, self.config.output_cost_per_million
        if input_price is not None and (output_price is not None or not received):
            return (sent * input_price + received * (output_price or 0)) / 1e6
        try:
            costs = self._litellm.cost_per_token(self.config.model, prompt_tokens=sent, completion_tokens=received)
        except Exception:  # LiteLLM raises a bare Exception for a model that its price list lacks.
            return None
        return float(sum(costs)) or None


def _sum(first: Any, second: Any) -> Any:
    return None if first is None or second is None else first + second


def _import_litellm() -> Any:
    with _import_lock:
        # Without these, it downloads a price list and Anthropic's headers, and loads any .env file that it finds.
        os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        try:
            import litellm
        except ImportError:
            raise MissingExtraError("A LiteLLM model", "rag") from None
        module: Any = litellm
        module.telemetry = False
        module.suppress_debug_info = True
        # Its OpenAI embeddings take max_retries=0 for "not given", and would multiply our retries by these.
        module.DEFAULT_MAX_RETRIES = 0
        return module
