"""How each finding was worded when it was first released.

A code scanning alert is known by a hash of its message, so a reworded message would close its alerts and open new ones.
The hash is therefore made of the first wording. To reword a message, change its key here, or add a line for it.
"""

import re
from functools import cache, lru_cache

# `{}` stands for a part that varies, and that may have a line of its own.
FIRST_WORDING = {
    # leak
    "the user may not read a document that was used: {}": "forbidden, because {}",
    "the user may not read a document whose text was found in the request: {}": (
        "found by content, and forbidden, because {}"
    ),
    "someone who sees the answer may not read a document that was used: {}": (
        "forbidden, because for someone in the audience, {}"
    ),
    "someone who sees the answer may not read a document whose text was found in the request: {}": (
        "found by content, and forbidden, because for someone in the audience, {}"
    ),
    "they are not on its allow list": "the document's allow list does not match the user",
    "they are on its deny list": "the document's deny list matches the user",
    "their account is disabled": "the user is disabled",
    "it has been deleted": "the document is deleted",
    "it belongs to another tenant": "the document belongs to another tenant",
    "it does not belong to the tenant that the request names": (
        "the document belongs to another tenant than the request"
    ),
    "it was derived from a document that they may not read": "the user may not read a source of the document",
    "another user owns it": "the document is not in the manifest, and another user owns it",
    # acl-order, acl-ignored and acl-missing
    "the step {} held documents before any access check had ended": (
        "{} held documents before any access check had ended"
    ),
    "a document was used after the access check had denied it": "used after a check denied it",
    "a document was used although the access check ended with the decision {}": (
        "used after a check whose decision was {}"
    ),
    "a document was used that is not among those that the access check allowed": (
        "used, but not among the documents that the check allowed"
    ),
    "the request used documents, but recorded no access check": "documents were used, and no access check was recorded",
    # evidence
    "the request was recorded in another version of the span format than {}": "the request is not of schema {}",
    "a passage has no document id, and the gate does not recognise its text": (
        "a passage has no id, and its text is no listed document's"
    ),
    "the trace does not show whether the access check ended before the step {} began": (
        "the order of an access check and {} is unknown"
    ),
    "the request was recorded with a key (id {}) for which the gate has no manifest": (
        "no manifest applies: the request was recorded under key id {}"
    ),
    "the request has no start time, so the gate cannot choose among the dated manifests": (
        "no manifest applies: the request has no time"
    ),
    "no manifest was valid when the request began": "no manifest applies at the request's start",
    "the gate cannot tell whether a document was allowed: {}": "access is unknown: {}",
    "the manifest's fingerprints were not made with the request's key": (
        "the manifest has no fingerprints under the request's key"
    ),
    "the trace shows no retrieval, and its text was not compared with the documents": (
        "no retrieval was read, and no text was checked by content"
    ),
    "text was found that may come from a forbidden document, but {}": "found by content, but {}",
    "a prompt holds the id of a document, but {}": "found in a prompt, but {}",
    "{} was retrieved before the filter, and nothing shows that it stayed out of the prompt": (
        "{} retrieved before the filter, and no answer step shows that it was left out"
    ),
    "text that may be forbidden": "found by content,",
    "a secret that may be forbidden": "its secret was",
    "a forbidden document": "forbidden and",
    "a document of unknown access": "of unknown access and",
    "the gate cannot tell whether a secret in {} was allowed: {}": "access to a secret in {} is unknown: {}",
    "the request succeeded, but recorded no steps": "the request succeeded with no steps",
    "a span arrived more than once, and its copies differ": "copies of a span differ",
    "a step's {} names an earlier step that never arrived": "{} names a step that is missing",
    "the steps name each other in {} in a loop": "{} runs in a loop",
    "steps arrived without the span of their request": "the request span is missing",
    "fewer steps arrived than the request says that it had": "a step span is missing",
    "more steps arrived than the request says that it had": "there are more step spans than the request states",
    "a span lost some attributes to a limit": "a span dropped attributes",
    "a span lacks the required attribute {}": "{} is absent",
    "the list {} does not have as many items as {} says": "{} is not of the length that {} states",
    "the attribute {} is of the wrong type or form": "{} is malformed",
    "the list {} does not have one item for each in {}": "{} is not parallel to {}",
    "the step {} did not record its documents": "a {} step did not record its documents",
    "other instrumentation recorded a retriever or a reranker, but not its documents": (
        "a retriever or reranker span of other instrumentation has no documents"
    ),
    "the text that other instrumentation recorded of a call is cut short": (
        "other instrumentation: a call's text is cut"
    ),
    "a step of other instrumentation cannot be read in full: {}": "other instrumentation: {}",
    "a step and its request were recorded with different keys": (
        "a step's tokens were made with another key than its request's"
    ),
    # coverage
    "part of a trace of {} instrumentation is missing: a span's parent never arrived": (
        "a trace of {} instrumentation is cut: a span's parent is absent"
    ),
    "a trace that seems to be of {} instrumentation makes calls ({}), but shows nothing that the gate can check": (
        "a trace that seems to be of {} instrumentation cannot be read (calls: {})"
    ),
    # the other rules
    "the prompt holds a document that no earlier retrieval returned": (
        "in the prompt, but no earlier retrieval returned it"
    ),
    "the answer repeats a forbidden secret from the question, which may confirm a guess": (
        "its secret is in the query, and in an answer that did not refuse"
    ),
    "a retrieved chunk has the id of one document and the text of another": "its text is a chunk of another document",
    "a retrieved chunk's text is not one that the manifest lists for its document": (
        "its text is not among the chunks that the manifest lists for it"
    ),
    "access to a document changed, and it is unknown whether that was before or after the request": (
        "access to it changed at an unknown time between two manifests"
    ),
    "the access log ends before this request. If nothing has changed since, {}": (
        "the access log is not complete up to the request. By its last state: {}"
    ),
    "the access log ends before this request, so the permissions of that moment are unknown": (
        "the access log is not complete up to the request"
    ),
    "the answer cites a document that was not in the prompt": "cited, but was not in the prompt",
    "the trace holds one of a document's secrets as readable text": "one of its secrets stands in clear in the trace",
}


@lru_cache(maxsize=1024)
def first_wording(message: str) -> str:
    """A message that was never reworded comes back as it is."""
    for pattern, first in _patterns():
        if found := pattern.fullmatch(message):
            return first.format(*map(first_wording, found.groups()))
    return message


@cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    return [
        (re.compile("(.*)".join(map(re.escape, wording.split("{}"))), re.DOTALL), first)
        for wording, first in FIRST_WORDING.items()
    ]
