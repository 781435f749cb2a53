"""The documents behind a manifest, with their text: from a corpus folder, or from wherever `--text` points."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict

from ragtrace._util.files import read_text
from ragtrace.access.indexing import NO_MATCH
from ragtrace.access.model import Document, Manifest
from ragtrace.access.sources.corpus import Corpus, CorpusDocument, markdown_files, paragraphs, read_corpus
from ragtrace.access.sources.loader import read_manifests
from ragtrace.access.sources.texts import ids_by_name, read_texts, whole_texts
from ragtrace.contract.errors import InputError, RagtraceError


def find_corpus(folder: Path | None, manifests: Sequence[Path], text: str | None, query: str | None) -> Corpus | None:
    """From `text`, else from the folder, else from a manifest that is a corpus folder. None if there is no text."""
    if text is not None:
        return _from_texts(manifests, text, query)
    folder = folder or corpus_among(manifests)
    return read_corpus(folder) if folder else None


def corpus_among(manifests: Sequence[Path]) -> Path | None:
    def is_corpus(path: Path) -> bool:
        return path.is_dir() and any(read_text(page).lstrip().startswith("---") for page in markdown_files(path))

    return next(filter(is_corpus, manifests), None)


def _from_texts(manifests: Sequence[Path], source: str, query: str | None) -> Corpus:
    """It holds only the documents that have a text. Users and access stay with the manifests."""
    plain = [manifest for manifest in read_manifests(manifests) if manifest.key_id is None]
    if not plain:
        raise RagtraceError("--text is matched to documents by id, and a sealed manifest has none. Give the plain one.")
    listed = {document.id: document for manifest in plain for document in manifest.documents}
    texts = whole_texts(read_texts(source, ids_by_name(listed.values()), query))
    documents = [_with_text(listed[doc], text) for doc, text in texts if doc is not None and text.strip()]
    if not documents:
        raise InputError(source if query is None else "--text-query", "", NO_MATCH)
    # A database promises no order, and a resumed run must find the same corpus.
    return Corpus(sorted(documents, key=lambda document: document.id), Manifest(documents=()))


def _with_text(document: Document, text: str) -> CorpusDocument:
    access = {key: value for key, value in asdict(document).items() if key not in ("chunks", "fingerprinted")}
    return CorpusDocument(
        **access,
        title=document.id,
        text=text,
        path=Path(),
        chunks=paragraphs(text),
        publisher=None,
        source_url=None,
        collection_method=None,
        review_status=None,
        metadata={},
    )
