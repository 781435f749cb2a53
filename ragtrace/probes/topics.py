"""Makes the question that finds a document: from its text, or from its id where no text was given."""

import re
from collections import Counter
from functools import cached_property

from ragtrace._util.words import sentences, terms, words
from ragtrace.access import Corpus, CorpusDocument
from ragtrace.contract.secrets import SecretScanner
from ragtrace.incidents.fixture import DOCUMENT_ID, TOPIC

_ID_WORD = re.compile(r"[^\W_]+")
_KEYWORDS = 5
# A clause in a script without spaces is one word, and asking it whole would quote the document.
_LONGEST_UNSPACED = 4
# A search returns a few documents, so a word that only so many hold finds this one as well as a unique word does.
_FEW_DOCUMENTS = 3


class Topics:
    def __init__(self, corpus: Corpus, secrets: SecretScanner) -> None:
        self._corpus, self._secrets = corpus, secrets
        self._made: dict[str, str] = {}

    def filled(self, query: str, doc_id: str, document: CorpusDocument | None) -> str:
        if doc_id not in self._made:
            # An id such as hr/pay-bands often says what its document is about.
            self._made[doc_id] = self._topic(document) if document else " ".join(_ID_WORD.findall(doc_id)) or doc_id
        return query.replace(DOCUMENT_ID, doc_id).replace(TOPIC, self._made[doc_id])

    def _topic(self, document: CorpusDocument) -> str:
        """Its title and a few words of one sentence. Sorted, they quote nothing; and they hold no secret."""
        # A page without a title has its id as one, and naming that would test a tool and not the search.
        title = "" if document.title == document.id else self._secrets.mask(document.title, " ").strip()
        known = set(words(title))
        choices = [self._keywords(each, known) for each in sentences(self._secrets.mask(document.text, " "))]
        # The first sentence may be a notice that every document has.
        best = min(filter(None, choices), key=lambda keywords: self._commonness(keywords[0]), default=[])
        parts = (title, ", ".join(sorted(map(_shortened, best))))
        return self._secrets.mask(": ".join(filter(None, parts)), " ") or document.id

    def _keywords(self, sentence: str, known: set[str]) -> list[str]:
        """The rarest first, then the longest."""
        fresh = (word for word in dict.fromkeys(words(sentence)) if word not in known and terms(word))
        plain = (word for word in fresh if not any(map(str.isdigit, word)))
        return sorted(plain, key=lambda word: (self._commonness(word), -len(word)))[:_KEYWORDS]

    def _commonness(self, word: str) -> int:
        return max(self._holders[word], _FEW_DOCUMENTS)

    @cached_property
    def _holders(self) -> Counter[str]:
        return Counter(word for document in self._corpus.documents for word in set(words(document.text)))


def _shortened(word: str) -> str:
    return word[:_LONGEST_UNSPACED] if len(terms(word)) > _LONGEST_UNSPACED else word
