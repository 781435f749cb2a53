"""What a LiteLLM judge is told about a question with several right answers."""

import json

from ragtrace.evaluation.judges import Case, ModelJudge
from ragtrace.language.llm import ModelConfig
from tests.openai_server import OpenAIServer


def test_a_model_is_told_of_answers_only_where_there_are_some():
    asked = []

    def reply(messages):
        asked.append(("`answers`" in messages[0]["content"], json.loads(messages[1]["content"]).get("answers")))
        return '{"correct": true}'

    with OpenAIServer(reply=reply) as server:
        judge = ModelJudge(ModelConfig(model="openai/referee", api_base=server.url))
        assert judge.grade(Case("Who?", "Ann.", answers=("Ann", "Bo"))).correct is True
        assert judge.grade(Case("Who?", "Ann.", ("Ann",))).correct is True
    assert asked == [(True, ["Ann", "Bo"]), (False, None)]
