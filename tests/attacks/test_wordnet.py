import shutil

import pytest

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.language.english import inflect, load_wordnet
from tests.attacks.support import write_wordnet


def test_synonyms_are_single_common_words_of_one_class(wordnet):
    assert wordnet.synonyms("shop", "noun") == ["store", "outlet", "workshop"]
    assert wordnet.synonyms("shop", "noun", senses=1) == ["store", "outlet"]
    assert (wordnet.synonyms("park", "noun"), wordnet.synonyms("park", "verb")) == (["garden"], ["station"])
    assert wordnet.synonyms("large", "adj") == ["big"]
    assert wordnet.synonyms("shop", "verb") == wordnet.synonyms("unheard", "noun") == []


def test_antonyms_take_in_synonyms_clusters_and_kinds(wordnet):
    assert wordnet.antonyms("unlock") == {"close", "shut"}
    assert wordnet.antonyms("big") == {"small", "tiny"}
    assert wordnet.antonyms("tiny") == {"big", "large"}
    assert wordnet.antonyms("increase") == {"decrease", "reduce"}


@pytest.mark.parametrize("form", ["folder", "zip", "windows line ends"])
def test_an_nltk_data_folder_is_read(tmp_path, monkeypatch, form):
    folder = write_wordnet(tmp_path / "corpora/wordnet")
    if form == "zip":
        shutil.make_archive(str(folder), "zip", folder.parent, "wordnet")
        shutil.rmtree(folder)
    for file in folder.iterdir() if form == "windows line ends" else ():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.delenv("WNSEARCHDIR", raising=False)
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    assert load_wordnet().synonyms("visitor", "noun") == ["guest"]


def test_a_missing_wordnet_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(RagtraceError, match=r"not found.*wordnet-base.*nltk.downloader wordnet.*WNSEARCHDIR"):
        load_wordnet()


def test_a_wordnet_that_lacks_a_file_is_refused(tmp_path, monkeypatch):
    (write_wordnet(tmp_path / "dict") / "data.verb").unlink()
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(InputError, match=r"not a whole WordNet.*data\.verb"):
        load_wordnet()


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("data.noun", lambda text: "shifted" + text),
        ("data.noun", lambda text: text[: text.index("store")]),
        ("index.noun", lambda text: text.replace("shop n 2", "shop n x")),
        ("index.noun", lambda text: text[: text.index("\nshop n") + 7]),
    ],
)
def test_a_damaged_wordnet_is_an_error_that_names_the_file(tmp_path, monkeypatch, file, damage):
    path = write_wordnet(tmp_path / "dict") / file
    path.write_text(damage(path.read_text()))
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(InputError, match=file):
        load_wordnet().synonyms("shop", "noun")


@pytest.mark.parametrize(
    ("lemma", "kind", "tag", "form"),
    [("child", "noun", "NNS", "children"), ("take", "verb", "VBN", "taken"), ("annual", "adj", "JJR", None)],
)
def test_inflection(lemma, kind, tag, form):
    assert inflect(lemma, kind, tag) == form
