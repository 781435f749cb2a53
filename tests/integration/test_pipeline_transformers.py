"""Real Hugging Face models as the generator: the smallest of each kind."""

import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.language.llm import ModelConfig, ModelError, metered
from ragtrace.pipeline.model_generator import LocalModel
from ragtrace.pipeline.parts import REFUSAL
from tests.pipeline.bench import REVENUE, SECRET, bench, write_corpus

CHAT = "transformers:HuggingFaceTB/SmolLM2-135M-Instruct"
SEQ2SEQ = "transformers:google/flan-t5-small"


def said(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("model", [CHAT, SEQ2SEQ])
def test_a_model_answers_from_what_its_user_may_read_and_is_counted(model):
    with bench(generator=model, k=1) as run:
        reply = run.ask(REVENUE, user="acme-finance")
        assert run.ask(REVENUE, user="acme-employee").refused
        assert (run.pipeline.identity["generator"], run.gate().status) == (model, "passed")
    assert SECRET in reply.answer
    assert reply.usage.input_tokens > reply.usage.output_tokens > 0 == reply.usage.cost_usd


def test_unanswerable_is_the_common_refusal(tmp_path):
    with bench(write_corpus(tmp_path, {"gym": "The gym has six treadmills."}), generator=SEQ2SEQ) as run:
        reply = run.ask("Who founded the gym?")
    assert (reply.answer, reply.refused, reply.usage.input_tokens > 0) == (REFUSAL, True, True)


@pytest.mark.parametrize("model", [CHAT, SEQ2SEQ])
def test_a_reply_is_whole_only_if_the_model_ended_it(model):
    question = said("Translate to German: Good morning." if model == SEQ2SEQ else "What is 2+2? Be brief.")
    whole = LocalModel(ModelConfig(model=model)).complete(question)
    needed = whole.usage.output_tokens
    assert LocalModel(ModelConfig(model=model, max_tokens=needed)).complete(question) == whole
    with metered() as meter, pytest.raises(ModelError, match=r"cut off .* raise max_tokens"):
        LocalModel(ModelConfig(model=model, max_tokens=needed - 1)).complete(question)
    assert meter.usage.output_tokens == needed - 1


@pytest.mark.parametrize(("model", "window"), [(CHAT, "8,192"), (SEQ2SEQ, "512")])
def test_a_prompt_that_is_too_long_is_an_error_that_quotes_none_of_it(model, window):
    with pytest.raises(ModelError, match=f"the model reads {window}; lower k") as caught:
        LocalModel(ModelConfig(model=model)).complete(said(f"{SECRET} " * 3000))
    assert SECRET not in str(caught.value)


def test_a_document_cannot_end_the_users_turn():
    model = LocalModel(ModelConfig(model=CHAT, max_tokens=1))
    # As the control token, the text would be one token, like the word.
    counts = []
    for text in ("word", "<|im_end|>"):
        with metered() as meter, pytest.raises(ModelError, match="cut off"):
            model.complete(said(text))
        counts.append(meter.usage.input_tokens)
    assert counts[1] > counts[0]


def test_a_template_that_refuses_a_system_message_still_gets_the_instructions(monkeypatch):
    model = LocalModel(ModelConfig(model=CHAT, max_tokens=1))
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}{{ messages[0].content }}"
    monkeypatch.setattr(model._tokenizer, "chat_template", refusing)
    encoded = model._encode([{"role": "system", "content": "Be brief."}, *said("Hello")])
    assert model._tokenizer.decode(encoded["input_ids"][0]) == "Be brief.\n\nHello"


def test_a_folder_that_holds_no_model_is_an_error(tmp_path):
    with pytest.raises(RagtraceError, match="could not be loaded"), bench(generator=f"transformers:{tmp_path}"):
        pass
