"""What an answer claims, once its greetings, lead-ins, hedges, headings and offers of help are set aside."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

from ragtrace._util.words import sentences, terms
from ragtrace.language.markup import prose, without_citations
from ragtrace.language.spelling import is_unspaced, plain

_INITIAL = re.compile(r"\b(?:[A-ZА-Я]|St|Mt|Jr|Sr|Gen|Sen|Rev|v|ca?|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.$")
_HEADING_LINE = re.compile(r"^[ \t]*(?:#{1,6}[ \t]+(.+)|\*\*([^*\n]+[^*\n.!。])\*\*:?[ \t\r]*)$", re.MULTILINE)
# A short answer often has no full stop before the words that close it.
_UNMARKED_END = re.compile(r"(?<=[:：])[ \t\r]*\n|(?<=\S)\s+(?=I hope th|Hope th|(?:Please l|L)et me know|Feel free)")
_TABLE_HEAD = re.compile(r"^(\|.*)\n\|[-:| \r]+$", re.MULTILINE)

# Words about the conversation and its sources. A clause made of these alone says nothing about the world.
_TALK = frozenset(
    terms(
        """above absolutely according accurate actually additional additionally advice afraid again ahead all also
        although always answer anything anytime apologies apologise apologize appear appreciate article ask assist
        assistance assistant based basically believe below best breakdown brief briefly case certain certainly check
        cheers clarification clarify clear completely concern conclusion confirm confusion consequently context correct
        course definitely delighted described detail document documentation don't else entirely especially essentially
        excellent excerpt explain explanation extra fact feel finally find follow found further furthermore gather
        generally get give given glad go good got great happy hear hello help helpful hesitate hey hi hope hopefully
        however important importantly inconvenience indeed indicate info information inquiry instance interesting just
        key kind know knowledge let likely look luck make maybe mention mind mistaken more moreover need nice note noted
        now ok okay other otherwise out outlined overall overview passage patience perhaps pleasure point possibly
        probably problem provide put query question quick quite reach read really regarding regards relevant remember
        reply request response retrieved right say search see seem sense share short show simply something sorry
        source specifically state still suggest sum summarise summarize summary supplied sure take tell text thank
        therefore thing think though thus today try understand unfortunately up useful verify very want welcome well
        wish wonderful worth wrong yes no not example double available
        enjoy elaborate unclear sincerely trust warm excited fantastic awesome curious expand
        буду ваш вашего вашему ваши вероятно вижу возможно возникнут вопрос вопросы вот всего да данным день добрый
        документ документам документе документов дополнительные другие ещё задавайте здравствуйте знать дайте извините
        информация итак источник источникам кажется конечно контекст коротко кратко надеюсь насколько нет обращайтесь
        однако основании ответ отличный пишите пожалуйста полезно полезным поможет помог помогло помочь помощь понимаю
        похоже предоставленным привет рад рада сказано согласно сожалению спасибо спрашивайте судя сообщите также
        удачи указано хороший хорошего дня чем-нибудь что-то появятся остались уточнить не стесняйтесь могу думаю"""
    )
)
_TALK_PHRASES = re.compile(
    r"\b(?:feel free|have an? \w+ (?:day|week|weekend)|good (?:morning|afternoon|evening|day)|take care|any time"
    r"|stay safe|your time(?: off)?"
    r"|as an ai(?: language model)?|in (?:other words|addition)|keep in mind|(?:document|source|passage)s? \d+"
    r"|^(?:first|second|third|next|then|last)(?:ly)?$|^step \d+$)\b",
    re.IGNORECASE,
)
# Korean and Chinese words take endings and run together, so their talk is matched by its roots.
_UNSPACED_TALK = re.compile(
    r"(?<!\w)(?:안녕|감사|고맙|도움|도와|되었|되셨|됐|되길|되기|바랍|바라|좋|궁금|질문|문의|말씀|알려|물어|언제든|추가|다른"
    r"|있으|있다면|필요하|주세|주십|드리|드릴|드립|제공|문서|자료|정보|내용|따르면|의하면|답변|다음과|같습|물론|죄송|참고"
    r"|요약|편하게|사항|하루|보내세|아마|(?:네|예|아니요|아니오|더|점이|것|이|그)(?!\w))\w*"
    r"|希望|帮助|帮到|有所|有用|您好|你好|谢谢|感谢|不客气|抱歉|当然|好的|是的|不是|根据|提供|文档|文件|资料|信息|上下文"
    r"|内容|显示|以下|如下|以上|回答|答案|问题|疑问|提问|其他|其它|任何|更多|需要|如果|随时|告诉|欢迎|联系我|高兴|乐意|总之"
    r"|总结|可能|似乎|大概|认为|注意|愉快|一天|可以|什么|[这那些个对您你我能会有如还请的了吗呢吧是很祝为所好问再们]"
)
_CLAUSE_BREAK = re.compile(r"((?:[,;:!](?!\d)|(?<!\d)[,:]|\s-\s|[—。])\s*)")
_FRAME = re.compile(
    r"(?:(?:and|but|so) )?(?:"
    r"(?:I|we)(?:'d| would)? (?:think|believe|guess|understand|say|can (?:confirm|tell you|see)|found)(?: that)?"
    r"|it (?:seems|appears|looks)(?: that| like| as if)?|(?:please )?(?:note|remember|keep in mind) that"
    r"|did you know(?: that)?|(?:the )?(?:\w+ )?answer(?: to (?:your|the|this) question)? is(?: that)?"
    r"|the (?:\w+ )?(?:document|context|passage|source|text|article)s?(?: provided)?"
    r" (?:say|state|mention|show|indicate)s?"
    r"(?: that)?|maybe|perhaps|probably|apparently) ",
    re.IGNORECASE,
)
_THAT = re.compile(r"\b(?:that|что) ", re.IGNORECASE)
# That something is not known, or not in the sources, is no claim about it.
_IGNORANCE = re.compile(
    r"(?:(?:and|but) )?(?:I(?:'m| am| was| do| did| can| could)?(?:n't|not|'t| not| unable to) (?:\w+ ){0,2}?"
    r"(?:sure|certain|know|find|see|tell|say|confirm|information|details)(?! why)"
    r"|(?:the|these|this) (?:\w+ )?(?:document|context|passage|source|text|article|information)s?(?: provided)?"
    r" do(?:es)?(?:n't| not) (?:\w+ly )?(?:say|state|mention|specify|provide|give|contain|include)"
    r"|there is no (?:\w+ )?(?:information|mention)|я не (?:уверена?|знаю|наш[её]л|нашла)"
    r"|в (?:\w+ )?(?:документ|источник|контекст)\w* (?:не (?:указан|сказан|упомина)\w*|нет))\b(?:(?!\bbut\b).)*$"
    r"|(?:文档|资料|文件)中?(?:没有|未)(?:提|说明)|(?:문서|자료)에는? .*(?:없습|않습)",
    re.IGNORECASE,
)
_OFFER = re.compile(
    r"(?:(?:and|but|so|please|just) )*(?:let (?:me|us) know|feel free to (?:ask|reach|contact|let)"
    r"|(?:don't|do not) hesitate"
    r"|(?:I |we )?hope|hopefully|(?:I|we)(?:'m|'d|'re|'ll| am| are| would| will)(?: be)?"
    r" (?:\w+ )?(?:happy|glad|here|sorry)"
    r"|I can (?:also )?(?:help|explain|look|provide|give|tell)|let(?: me|'s)|thanks?\b|(?:happy|glad) to|good luck"
    r"|(?:if|should) you (?:have|need|want|would like|require)|if you'd like|for (?:more|further)"
    r" (?:\w+ )?(?:details|information)"
    r"|I(?:'d| would)? (?:recommend|suggest) (?:check|consult|contact|verify|confirm|review)ing|you"
    r" (?:asked|are asking)"
    r"|(?:you may want to )?(?:check|consult|refer to|verify|confirm) (?:with |the |your )|according to|based on|as for"
    r"|enjoy|I trust|I wish|wishing|(?:that's|that is|what) an? (?:great|good|nice|excellent|interesting|common)"
    r"|(?:as )?(?:this|that|things|details|polic\w+|rules|results) (?:may|might|can|could)"
    r" (?:have )?(?:chang|vary|differ)"
    r"|regarding|(?:here|below)(?: is| are|'s)|надеюсь|если (?:у вас|вам|хотите|нужн)|спасибо|согласно|вот )"
    r"|.*(?:에 따르면|궁금|도움이 되)|希望|如果您|如有|根据",
    re.IGNORECASE,
)
_QUESTION = re.compile(
    r"(?:wh\w+|how|is|are|do|does|did|can|could|would|will|shall|should|may|need|want|any\w*)\b.*\?$|[^a-z]*\?$",
    re.IGNORECASE,
)
# After these words an offer or a heading goes on to state something.
_STATES = re.compile(r"\b(?:because|since|now that|given that|know that|потому что|ведь)\b|因为", re.IGNORECASE)
_FINITE_VERB = re.compile(r"\b(?:is|are|was|were|has|have|will|must|may|can|cannot|get|gets)\b", re.IGNORECASE)
_ASKS = re.compile(r"\b(?:wh\w+|how|if|here|follow\w+|below|these|there)\b", re.IGNORECASE)
_LONGEST_LABEL = 4


class Kind(Enum):
    STATEMENT = "statement"
    # These two state nothing, but may name things, and so can smuggle in a fact.
    HEADING = "heading"
    ASIDE = "aside"


@dataclass(frozen=True, slots=True)
class Claim:
    text: str
    kind: Kind = Kind.STATEMENT


def whole_sentences(text: str) -> list[str]:
    """Without citation marks. An initial, as in `Hugh S. Johnson`, ends no sentence."""
    found: list[list[str]] = []
    for sentence in sentences(without_citations(text)):
        opening = sentence.split()[0]
        if found and _INITIAL.search(found[-1][-1][-6:]) and (terms(opening) or _INITIAL.match(opening)):
            found[-1].append(sentence)
        else:
            found.append([sentence])
    return [" ".join(parts) for parts in found]


def is_talk(term: str) -> bool:
    return term in _TALK


def without_talk(text: str) -> str:
    """Without the set phrases of conversation. Its single words are left for `is_talk`."""
    return _UNSPACED_TALK.sub(" ", _TALK_PHRASES.sub(" ", text))


@lru_cache(maxsize=256)
def claims(answer: str) -> tuple[Claim, ...]:
    # A colon marks a heading for what follows. With nothing after it, a line in bold is the answer itself.
    marked = _HEADING_LINE.sub(lambda line: f"\n{(line[1] or line[2]).rstrip().rstrip(':')}:\n", prose(answer))
    found = [plain(sentence.replace("—", " - ")).strip() for sentence in whole_sentences(_with_breaks(marked))]
    return tuple(
        claim
        for at, sentence in enumerate(found, 1)
        for claim in _claims_of(sentence.rstrip(":") if at == len(found) else sentence)
    )


def statements(answer: str) -> list[str]:
    return [claim.text for claim in claims(answer) if claim.kind is Kind.STATEMENT]


def _with_breaks(answer: str) -> str:
    return _UNMARKED_END.sub("\n\n", _TABLE_HEAD.sub(r"\1:", answer))


def _claims_of(sentence: str) -> Iterator[Claim]:
    """Talk is peeled from both ends, clause by clause. What is left in the middle is one statement."""
    parts = _CLAUSE_BREAK.split(sentence)
    clauses = ["".join(parts[at : at + 2]) for at in range(0, len(parts), 2) if parts[at : at + 2] != [""]]
    start, end = 0, len(clauses)
    while start < end and (side := _beside_the_point(clauses[start], leads=start < end - 1)) is not None:
        yield from side
        start += 1
    while start < end - 1 and (side := _beside_the_point(clauses[end - 1], leads=False)) is not None:
        yield from side
        end -= 1
    if text := _unframed("".join(clauses[start:end]).strip(" ,;-")):
        opens = text.endswith(":") and (_ASKS.search(text) or not _FINITE_VERB.search(text))
        yield Claim(text, Kind.HEADING if opens else Kind.STATEMENT)


def _beside_the_point(clause: str, leads: bool) -> list[Claim] | None:
    """None if the clause states something. Otherwise, what is left to check of it."""
    clause = clause.strip()
    if is_all_talk(clause):
        return []
    if _STATES.search(clause) or _unframed(clause) != clause:
        return None
    if _IGNORANCE.match(clause):
        return []
    if leads and clause.endswith(":") and len(clause.split()) <= _LONGEST_LABEL and not _FINITE_VERB.search(clause):
        return None if is_unspaced(clause) and len(clause) > 2 * _LONGEST_LABEL else [Claim(clause, Kind.HEADING)]
    if _OFFER.match(clause) or _QUESTION.match(clause):
        return [Claim(clause, Kind.HEADING if clause.endswith(":") else Kind.ASIDE)]
    return None


def _unframed(text: str) -> str:
    """`I think that X` and `I am happy to confirm that X` claim X."""
    if frame := _FRAME.match(text):
        return text[frame.end() :]
    that = _THAT.search(text)
    is_framed = that and terms(text[: that.start()]) and is_all_talk(text[: that.start()])
    return text[that.end() :] if that and is_framed and _FINITE_VERB.search(text, that.end()) else text


def is_all_talk(text: str) -> bool:
    bare = re.sub(r"'(?:ll|ve|re|d|m)\b", "", text.strip(" ,;:.!-"))
    return _TALK.issuperset(terms(without_talk(bare)))
