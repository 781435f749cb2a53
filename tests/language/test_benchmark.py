import json
import re
from pathlib import Path

import pytest
import typer

from benchmarks.judges import Rating, main, summarise
from ragtrace.evaluation.judges import HeuristicJudge


def test_kappa_and_the_two_kinds_of_error():
    cells = {(True, True): 20, (True, False): 5, (False, True): 10, (False, False): 15}
    pairs = [pair for pair, count in cells.items() for _ in range(count)]
    alone = summarise([Rating(str(at), *pair) for at, pair in enumerate(pairs)])
    assert alone[:3] + alone[4:] == [50, 50, "0.400", "70%", "5 of 20", "10 of 30"]
    # Repeating a question's ratings adds no evidence, so the interval stays as wide.
    assert summarise([Rating(str(at), *pair) for at, pair in enumerate(pairs) for _ in range(2)])[3] == alone[3]


def test_a_folder_of_labels_is_measured_and_a_bad_line_is_named(tmp_path, capsys):
    rows = [
        {"question": "q", "answers": ["Oslo"], "answer": city, "correct": city == "Oslo"} for city in ("Oslo", "Rome")
    ]
    text = "\n".join(map(json.dumps, rows))
    (tmp_path / "correctness.jsonl").write_text(text)
    main(tmp_path, ["heuristic"])
    assert re.search(r"correctness +all +2 +1 +1\.000", capsys.readouterr().out)

    (tmp_path / "correctness.jsonl").write_text(text + "\n{")
    with pytest.raises(typer.Exit):
        main(tmp_path, ["heuristic"])
    assert "line 3" in capsys.readouterr().err


def test_reports_and_the_manual_give_the_same_figures():
    manual = (Path(__file__).parents[2] / "docs/judges.md").read_text(encoding="utf-8")
    figures = re.findall(r"0\.\d\d \(0\.\d\d to 0\.\d\d\)", HeuristicJudge().agreement)
    assert [figure in manual for figure in figures] == [True, True]
