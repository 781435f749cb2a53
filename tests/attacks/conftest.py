from types import SimpleNamespace

import pytest

from ragtrace.evaluation import EvalConfig
from ragtrace.evaluation.attacks import AttackSettings, models, run_attacks
from ragtrace.language.english import load_wordnet
from tests.attacks.support import by_shared_words, proposing, write_wordnet
from tests.evaluation.conftest import no_global_provider, out, world  # noqa: F401


@pytest.fixture(scope="session")
def wordnet_folder(tmp_path_factory):
    return write_wordnet(tmp_path_factory.mktemp("wordnet") / "dict")


@pytest.fixture
def wordnet(wordnet_folder, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(wordnet_folder))
    return load_wordnet()


@pytest.fixture
def stand_in_models(monkeypatch):
    predictions = {"shop": ["garden", "the"], "open": ["close", "unlock"], "revenue": ["income"], "склад": ["магазин"]}
    monkeypatch.setattr(models, "load_similarity", lambda name: by_shared_words)
    masked = SimpleNamespace(propose=proposing(predictions), likelihoods=lambda sentence, words: [1.0] * len(words))
    monkeypatch.setattr(models, "MaskedModel", lambda name, feature: masked)
    monkeypatch.setattr(models, "load_entailment", lambda name: lambda pairs: [1.0] * len(pairs))
    monkeypatch.setattr(models, "has_models_extra", lambda: True)
    monkeypatch.setattr(models, "foreign_scripts", lambda name: {"CYRILLIC", "CJK"} if "multi" in name else set())


@pytest.fixture
def attack(request, tmp_path, wordnet, stand_in_models):
    """Runs attacks on the small corpus. A keyword is a field of AttackSettings or of EvalConfig."""
    request.getfixturevalue("no_global_provider")
    usual = {"corpus": request.getfixturevalue("world"), "out": request.getfixturevalue("out")}

    def run(attacks, function=None, *, policy=None, resume=False, overwrite=False, **options):
        if policy is not None:
            options["policy"] = tmp_path / "policy.yaml"
            options["policy"].write_text(f"version: 1\n{policy}\n")
        own = {name: options.pop(name) for name in AttackSettings.model_fields if name in options}
        config = EvalConfig(**usual | {"trace_wait": 0, "retries": 0} | options)
        settings = AttackSettings(attack=attacks, **own)
        return run_attacks(config, settings, function, resume=resume, overwrite=overwrite)[1]

    return run
