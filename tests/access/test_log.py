"""The access log: its format, its index, and that it says what one manifest a change would."""

import json
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from ragtrace.access import Manifests, load_manifests, log
from ragtrace.access.log_index import IndexWriter, LogState
from ragtrace.access.sources.loader import Loader
from ragtrace.access.write import sealed_log
from ragtrace.contract.errors import InputError
from ragtrace.contract.times import format_time, parse_time
from ragtrace.gates import Gate, Selection
from ragtrace.gates.header import DataDigest, Header
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.request import Request
from tests.gates.build import answer, check, request, retrieval
from tests.support import KEY, ROOT, run_cli

SAMPLE = ROOT / "tests/data/formats/access-log-v1.jsonl"
SECOND = 10**9
START = parse_time("2026-12-01T00:00:00Z")
USERS, GROUPS, DOCUMENTS = ("ada", "bob", "eve"), ("g0", "g1", "g2"), ("d0", "d1", "d2", "d3", "d4")


def at(seconds):
    return format_time(START + seconds * SECOND)


def write(path, *lines, header=True):
    with open(path, "w" if header else "a") as file:
        file.writelines(json.dumps(line) + "\n" for line in ([{"access_log": 1}] * header + list(lines)))
    return path


def permissions(manifests, user, start_ns, links=(), audience_groups=()):
    asked = Request("", "", start_ns, 0, "", key_id=KEY.id, user=KEY.token("user", user))
    asked.links = [KEY.token("link", link) for link in links]
    asked.audience_groups = [KEY.token("group", group) for group in audience_groups]
    return Permissions(asked, manifests)


def access(manifests, user, doc, time, links=()):
    start_ns = parse_time(time) if isinstance(time, str) else START + time * SECOND
    return permissions(manifests, user, start_ns, links).decide(KEY.token("doc", doc)).access


@pytest.fixture
def indexed(monkeypatch):
    """Every few lines go into the index on disk."""
    monkeypatch.setattr(log, "INDEXED_FROM_LINES", 3)
    monkeypatch.setattr(log, "MOST_UNINDEXED_LINES", 3)
    monkeypatch.setattr(log, "_LINES_PER_WRITE", 7)


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize(
    ("user", "time", "links", "expected"),
    [
        ("ada", "2026-11-30", (), "unknown"),
        ("ada", "2026-12-02", (), "yes"),
        ("ada", "2026-12-10T08:57Z", (), "unknown"),
        ("ada", "2026-12-10T09:00Z", (), "no"),
        ("ada", "2026-12-10T09:00Z", ("k3x9",), "yes"),
        ("ada", "2026-12-11T00:00:01Z", (), "unknown"),
        ("eve", "2026-12-02", (), "no"),
        ("eve", "2026-12-03", (), "yes"),
        ("eve", "2026-12-04", (), "no"),
    ],
)
def test_version_1_opens(tmp_path, sealed, user, time, links, expected):
    path = tmp_path / "sealed.jsonl" if sealed else SAMPLE
    if sealed:
        path.write_bytes(sealed_sample())
    assert access(load_manifests([path], [] if sealed else [KEY]), user, "q3", time, links) == expected


def sealed_sample():
    content = b"".join(sealed_log(SAMPLE, [KEY]))
    assert not any(name in content for name in (b"fin-001", b"finance", b"million", b"k3x9", b'"eve'))
    return content


def random_record(draw):
    def some(names, prefix=""):
        return [prefix + name for name in names if draw.random() < 0.3]

    def entries():
        listed = [*some(USERS, "user:"), *some(GROUPS, "group:"), *some(["L"], "link:")]
        times = {"from": at(draw.randrange(0, 60)), "until": at(draw.randrange(60, 120))}
        return [{"to": each, **times} if draw.random() < 0.3 else each for each in listed]

    kind = draw.choice(["document", "document", "user", "group"])
    if kind == "user":
        return kind, {"id": draw.choice(USERS), "groups": some(GROUPS), "disabled": draw.random() < 0.1}
    if kind == "group":
        return kind, {"id": draw.choice(GROUPS), "member_of": some(GROUPS)}
    number = draw.randrange(len(DOCUMENTS))
    above = {"inherits": some(DOCUMENTS[:number]), "derived_from": some(DOCUMENTS[:number])[:1]}
    lists = {"allow": entries(), "deny": entries()[:1], "deleted": draw.random() < 0.1}
    return kind, {"id": DOCUMENTS[number], "secrets": some(["a fact"]), **lists, **above}


def random_history(seed):
    """The lines of a log, and a manifest for each moment at which it changes."""
    draw, lines, manifests = random.Random(seed), [], []
    state = {"document": {}, "user": {}, "group": {}}
    for moment in range(0, 120, 10):
        polled = moment and draw.random() < 0.4
        first = [("user", {"id": "ada"})] * (moment == 0)
        for kind, record in (
            *first,
            *(random_record(draw) for _ in range(1 if polled else draw.randint(1, 3) if moment else 9)),
        ):
            lines.append({"at": at(moment), kind: record} | ({"after": at(moment - 10)} if polled else {}))
            state[kind][record["id"]] = record
        lines.append({"complete_until": at(moment)})
        body = {f"{kind}s": list(records.values()) for kind, records in state.items()}
        manifests.append({"version": 1, "valid_from": at(moment), "snapshot": bool(polled), **body})
    return lines, manifests


def by_the_contract(manifest, user, doc, seconds, links):
    """Written from the contract's words alone, for a manifest in which all that is named is listed."""
    documents, users, groups = (
        {each["id"]: each for each in manifest[key]} for key in ("documents", "users", "groups")
    )
    held = set(users[user].get("groups", ()))
    for _ in GROUPS:
        held |= {parent for group in held for parent in groups.get(group, {}).get("member_of", ())}
    mine = {f"user:{user}", *(f"group:{each}" for each in held), *(f"link:{each}" for each in links)}

    def matches(name, key):
        timed = ({"to": each} if isinstance(each, str) else each for each in documents[name][key])
        own = (each for each in timed if each.get("from", "") <= at(seconds) < each.get("until", "9"))
        return any(each["to"] in mine for each in own) or any(matches(it, key) for it in documents[name]["inherits"])

    def reads(name):
        allowed = matches(name, "allow") and not matches(name, "deny") and not users[user].get("disabled")
        return allowed and not documents[name]["deleted"] and all(map(reads, documents[name]["derived_from"]))

    return "yes" if reads(doc) else "no"


@pytest.mark.parametrize("seed", range(12))
def test_a_log_and_one_manifest_a_change_agree(tmp_path, request, seed):
    if seed % 2:
        request.getfixturevalue("indexed")
    (lines, dated), draw = random_history(seed), random.Random(seed)
    path, loader = write(tmp_path / "log.jsonl"), Loader([KEY])
    for start in range(0, len(lines), 11):
        grown = loader.load([write(path, *lines[start : start + 11], header=False)])
    logs = [grown, load_manifests([path], [KEY]), pickle.loads(pickle.dumps(grown.sealed()))]
    manifests, secret = Manifests.of(*dated, keys=[KEY]), KEY.token("secret", "a fact")
    for _ in range(150):
        user, doc, seconds, links = (
            draw.choice(USERS),
            draw.choice(DOCUMENTS),
            draw.randrange(111),
            draw.choice(["", "L"]),
        )
        group, token = draw.choice(GROUPS), KEY.token("doc", doc)
        found = [permissions(each, user, START + seconds * SECOND, links, [group]) for each in (manifests, *logs)]
        answers = {
            (it.decide(token).access, it.decide_secret(secret).access, it.decide_for_audience((token,)).access)
            for it in found
        }
        assert len(answers) == 1
        current, following = dated[seconds // 10], dated[seconds // 10 + 1 :][:1]
        if not any(each["snapshot"] for each in following) and len(current["documents"]) == len(DOCUMENTS):
            with suppress(KeyError):
                assert found[0].decide(token).access == by_the_contract(current, user, doc, seconds, links)


def test_each_state_between_two_late_changes_counts(tmp_path):
    path = write(
        tmp_path / "log.jsonl",
        {"at": at(0), "user": {"id": "eve"}},
        {"at": at(0), "document": {"id": "d", "allow": []}},
        {"at": at(50), "after": at(10), "document": {"id": "d", "allow": ["user:eve"]}},
        {"at": at(51), "after": at(20), "document": {"id": "d", "allow": []}},
        {"complete_until": at(60)},
    )
    manifests = load_manifests([path], [KEY])
    assert [access(manifests, "eve", "d", time) for time in (5, 15, 30, 55)] == ["no", "unknown", "unknown", "no"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"at": "2026-11-30", "user": {"id": "canary"}}', "line 4, at: lies before that of an earlier line"),
        ('{"at": "2026-12-02", "user": {"id": "canary"}}', "line 4, at: lies before an earlier complete_until"),
        ('{"at": "2026-12-09", "after": "2026-12-10", "user": {"id": "canary"}}', "line 4, after: must not be later"),
        ('{"at": "soon", "user": {"id": "canary"}}', "line 4, at: must be a time"),
        ('{"at": "2026-12-09", "user": {"id": "canary"}', "line 4: is not valid JSON"),
        ('{"at": "2026-12-09", "user": {"id": "a"}, "group": {"id": "canary"}}', "line 4: must have `at`, and one of"),
        ('{"at": "2026-12-09", "user": {"id": "a", "canary": 1}}', "line 4, user: has an unknown key"),
        ('{"at": "2026-12-09", "user": {"id": "a", "id": "canary"}}', "line 4: a key is used twice"),
        ('{"at": "2026-12-09", "document": {"id": "a", "deny": ["canary"]}}', r"line 4, document.deny\[0\]: a princ"),
        ('{"at": "2026-12-09", "document": {"id": "canary", "inherits": ["a"]}}', "line 4, document.inherits: makes a"),
    ],
)
def test_a_broken_line_gives_its_number_and_no_name(tmp_path, line, message):
    child = {"at": at(0), "document": {"id": "a", "inherits": ["canary"]}}
    path = write(tmp_path / "log.jsonl", child, {"complete_until": "2026-12-05"})
    path.write_text(path.read_text() + line)
    assert load_manifests([path], [KEY])
    path.write_text(path.read_text() + '\n{"complete_until": "2026-12-20"}\n')
    with pytest.raises(InputError, match=message) as caught:
        load_manifests([path], [KEY])
    assert "canary" not in str(caught.value)


def test_only_older_manifests_may_stand_beside_a_log(tmp_path):
    older, newer = tmp_path / "older.json", tmp_path / "newer.json"
    for path, time in ((older, "2026-11-01"), (newer, "2026-12-05")):
        path.write_text(
            json.dumps({"version": 1, "valid_from": time, "documents": [{"id": "q3", "allow": ["public"]}]})
        )
    both = load_manifests([older, SAMPLE], [KEY])
    assert [access(both, "eve", "q3", time) for time in ("2026-11-02", "2026-12-02")] == ["yes", "no"]
    with pytest.raises(InputError, match=r"newer\.json: applies while the access log"):
        load_manifests([newer, SAMPLE], [KEY])


def permissions_digest(*paths, until=None):
    gate = Gate(load_manifests(paths, [KEY]))
    return Header.of(gate, Selection.parse(None, until, []), DataDigest()).digests["permissions"]


@pytest.mark.usefixtures("indexed")
def test_a_kept_digest_is_always_that_of_a_log_with_no_index(tmp_path, monkeypatch):
    path, older = tmp_path / "log.jsonl", tmp_path / "older.json"
    path.write_bytes(SAMPLE.read_bytes())
    older.write_text('{"version": 1, "documents": []}')
    seen = set()

    def compare(*others, until=None):
        found = permissions_digest(path, *others, until=until)
        with monkeypatch.context() as patch:
            patch.delattr(log.AccessLog, "versions")  # a second walk would fail
            assert permissions_digest(path, *others, until=until) == found
        with monkeypatch.context() as patch:
            patch.setattr(log, "INDEXED_FROM_LINES", 100)
            patch.setattr(log, "_LINES_PER_WRITE", 100)
            assert permissions_digest(shutil.copy(path, tmp_path / "copy.jsonl"), *others, until=until) == found
        seen.add(found)

    compare()
    compare(until="2026-12-05")
    compare()
    compare(older)
    compare()
    write(path, {"at": "2026-12-12T00:00:00Z", "user": {"id": "ada"}}, header=False)
    compare()
    path.write_text(path.read_text().replace('["leads"]', '["other"]'))
    compare()
    (kept,) = tmp_path.glob(".*.digest")
    for broken in (b"", b"\xff", kept.read_bytes()[:-8] + b"0" * 8):
        kept.write_bytes(broken)
        compare()
    assert len(seen) == 5


@pytest.mark.usefixtures("indexed")
@pytest.mark.parametrize("harm", ["none", "a flipped bit", "cut", "an edited log", "an edited, longer log"])
def test_the_index_holds_no_name_and_is_never_believed_over_the_log(tmp_path, harm):
    path = tmp_path / "log.jsonl"
    path.write_bytes(SAMPLE.read_bytes())
    (running := Loader([KEY])).load([path])
    (index,) = tmp_path.glob(".*.index")
    content, first = index.read_bytes(), index.stat().st_ino
    assert not any(name in content for name in (b"fin-001", b"finance", b"million", b"k3x9"))
    with open(index, "rb"):  # so that a new file cannot take its inode
        if harm == "a flipped bit":
            place = content.index(KEY.token("group", "leads").encode())
            index.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        elif harm == "cut":
            index.write_bytes(content[:5000])
        elif "edited" in harm:
            path.write_text(path.read_text().replace('["leads"]', '["other"]') + "\n" * ("longer" in harm))
        again = (running if "longer" in harm else Loader([KEY])).load([path])
        assert (index.stat().st_ino == first) is (harm == "none")
    assert access(again, "ada", "fin-001", "2026-12-02") == ("no" if "edited" in harm else "yes")
    assert again.plain_secrets() == {"48.2 million"}
    assert again.has_spelling("financefolder")
    assert again.names()[KEY.token("user", "bot")] == "bot"


def test_threads_that_ask_the_index_at_once_each_get_their_own_entry(tmp_path):
    entries = {f"x{number}": [number] for number in range(1000)}
    with closing(IndexWriter(tmp_path, None)) as writer:
        writer.add(entries, 0)
        index = writer.finish(LogState(), None, tmp_path)

    def wrong(seed):
        return [key for key in random.Random(seed).choices(list(entries), k=5000) if index.get(key) != entries[key]]

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(wrong, range(4)))


def test_a_secret_in_two_spellings_is_one(tmp_path):
    path = write(
        tmp_path / "log.jsonl",
        {"at": at(0), "user": {"id": "eve"}},
        {"at": at(0), "document": {"id": "open", "allow": ["public"], "secrets": ["Project Falcon"]}},
        {"at": at(0), "document": {"id": "closed", "allow": [], "secrets": ["PROJECT FALCON"]}},
        {"complete_until": "2027-01-01"},
    )
    said = [KEY.token("secret", each) for each in ("Project Falcon", "PROJECT FALCON")]
    spans = request(check(1), retrieval(2, "open"), answer(3, "open", answer__secrets=said))
    assert [each.verdict for each in Gate(load_manifests([path], [KEY]), keys=[KEY]).judge(spans)] == ["pass"]


def test_the_owners_commands_take_a_log():
    def lines(*arguments):
        return run_cli(*arguments).stdout.splitlines()

    why = lines("why", "ada", "q3", "-m", SAMPLE)
    assert (why[0][:28], why[-1]) == ("no: ada may not read q3: the", "revoked   at 2026-12-10T09:00:00Z")
    assert "  inherits from finance-folder: allow group:finance" in why
    assert lines("why", "ada", "q3", "-m", SAMPLE, "--link", "k3x9")[0].startswith("yes")
    assert "access-changed" in lines("why", "ada", "q3", "-m", SAMPLE, "--at", "2026-12-10T08:56Z")[0]
    assert "access-stale" in lines("why", "ada", "q3", "-m", SAMPLE, "--at", "2026-12-12")[0]
    assert lines("manifest", "check", SAMPLE)[-1] == "0 errors, 0 warnings"
    moved = lines("manifest", "diff", SAMPLE, SAMPLE, "--old-at", "2026-12-03")
    assert moved[1:3] == ["  ada, eve: fin-001", "  ada: finance-folder"]


@pytest.mark.parametrize(
    ("groups", "allowed", "expected"),
    [
        ((["a"], ["b"]), ("a", "b"), "unknown"),
        (([], ["a"]), ("a", "b"), "unknown"),
        ((["a", "b"],) * 2, ("a", "b"), "yes"),
    ],
)
def test_two_changes_of_one_poll_may_have_come_in_either_order(tmp_path, groups, allowed, expected):
    lines = [
        times | entry
        for step, times in enumerate([{"at": at(0)}, {"at": at(20), "after": at(10)}])
        for entry in (
            {"user": {"id": "eve", "groups": groups[step]}},
            {"document": {"id": "d", "allow": [f"group:{allowed[step]}"]}},
        )
    ]
    path = write(tmp_path / "log.jsonl", *lines, {"complete_until": "9999-12-31"})
    assert access(load_manifests([path], [KEY]), "eve", "d", 15) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [(SAMPLE.read_bytes().replace(b"\n", b"\r"), "carriage return"), (SAMPLE.read_text().encode("utf-16"), "in UTF-8")],
    ids=["CR", "UTF-16"],
)
def test_a_log_that_an_editor_has_saved_otherwise_is_refused(tmp_path, content, message):
    (tmp_path / "log.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_manifests([tmp_path / "log.jsonl"], [KEY])


def test_no_command_shows_a_link(tmp_path):
    other = tmp_path / "other.jsonl"
    other.write_text(SAMPLE.read_text().replace("k3x9", "p7q2"))
    shown = run_cli("manifest", "diff", SAMPLE, other).stdout
    assert "allow +link:(hidden), -link:(hidden)" in shown
