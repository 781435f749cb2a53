import subprocess
import sys

import pytest

from ragtrace.contract.errors import InputError, MissingExtraError
from ragtrace.language.llm import Usage
from ragtrace.pipeline import load_pipeline_config
from tests.pipeline.bench import bench
from tests.support import ROOT

EXTRAS = ("chromadb", "litellm", "onnxruntime", "sentence_transformers", "torch", "huggingface_hub", "transformers")


def test_version_1_is_read_and_options_override_it():
    config = load_pipeline_config(ROOT / "tests/data/formats/pipeline-v1.yaml", k=2, trust=None)
    assert (config.variant, config.retriever, config.trust, config.k) == ("late-acl", "hybrid", "trusted-only", 2)
    assert config.embedding.model == "openai/text-embedding-3-small"
    assert (config.generator.timeout, config.generator.temperature) == (30, None)


@pytest.mark.parametrize("path", sorted((ROOT / "examples/pipeline").glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_is_a_config(path):
    assert load_pipeline_config(path) != load_pipeline_config(None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2\nnovelty: 1", "line 1, version: is 2"),
        ("retreiver: bm25", "line 1, retreiver: unknown key; did you mean retriever"),
        ("k: 3\nretriever: splade", "line 2, retriever: must be 'lexical'"),
        ("k: 0", "k: must be greater"),
        ("embedding: MiniLM-L6", "embedding: must be minilm"),
        ("generator: gpt", "generator: must be extractive"),
        ("generator:\n  model: openai/x\n  api_key: hunter2", "line 3, generator.api_key: unknown key"),
        ("generator: 'transformers:'", "generator: needs a model's name"),
        ("generator:\n  model: transformers:x\n  temperature: 1", "takes only max_tokens, not temperature"),
        ("chroma_url: http://me:hunter2@127.0.0.1", "chroma_url: must be http"),
        ("chroma_url: http://127.0.0.1:hunter2", "chroma_url: must be http"),
        ("variant: unfiltered-keyword\nretriever: dense", "dense has none"),
    ],
)
def test_a_bad_config_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "pipeline.yaml").write_text(text)
    with pytest.raises(InputError, match=f"pipeline.yaml.*{message}") as caught:
        load_pipeline_config(tmp_path / "pipeline.yaml")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "extra"),
    [
        ({"retriever": "hybrid"}, "rag"),
        ({"generator": "litellm:openai/x"}, "rag"),
        ({"reranker": "x"}, "models"),
        ({"generator": "transformers:x"}, "models"),
    ],
)
def test_a_missing_extra_is_an_error(monkeypatch, settings, extra):
    for name in EXTRAS:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingExtraError, match=f'"{extra}" extra'), bench(**settings):
        pass


def test_the_base_pipeline_imports_no_extra():
    script = "import sys, ragtrace.pipeline; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {*EXTRAS, "fastapi"} & set(loaded)


def test_a_sum_with_an_unknown_part_is_unknown():
    assert Usage(1, 2, None) + Usage(3, 4, 0.5) == Usage(4, 6, None)
