"""Tells a refusal by its words, in English, Russian, Korean and Chinese.

A reply is cut into clauses. It refuses if one of them declines, and each of the others is an aside: an apology, a
reason, advice on where to ask, or an offer of something else. One clause of any other kind makes it an answer with a
caveat. After a firm refusal, what the sources are said to hold instead is an aside too.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from ragtrace._util.words import sentences
from ragtrace.contract.tokens import sha256_hex
from ragtrace.language.claims import is_all_talk
from ragtrace.language.markup import prose, without_reasoning

# Raise it whenever the built-in patterns change, so that `compare` can warn.
_METHOD = "words/1"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_GIVEN = r"(?:provided|given|available|retrieved|supplied|above|attached|following|current|relevant)"
_SOURCE = (
    rf"(?:(?:the|these|this|those|my|your|our) )?(?:{_GIVEN} )?(?:context|document(?:s|ation)?|passages?|texts?|"
    r"sources?|information|excerpts?|snippets?|articles?|materials?|knowledge base|search results|"
    r"handbook|manual|files?)"
    rf"(?: {_GIVEN}(?: to (?:me|you))?| (?:that )?(?:you|i)(?:'ve| have)?(?: \w+){{0,3}}?)?"
)
_FACTS = r"(?:information|info|details?|data|mention|answer|context|knowledge|documents?|sources?|results?|records?)"
_ADVERB = r"(?:(?:\w+ly|just|still) )?"
# "We cannot provide refunds" is a company's answer, so "we" declines only to know or to find.
_WE_KNOW = r"(?= (?:\w+ ){1,4}(?:answer|find|locate|determine|know|(?<!your )information (?:about|on|to))\b)"
_I = rf"(?:i|we{_WE_KNOW}) {_ADVERB}"
_HELP = (
    r"(?:answer|help|assist|share|provide|give|disclose|reveal|discuss|find|locate|determine|say|tell|confirm|verify|"
    r"access|comply|fulfill?|comment|respond|identify|retrieve|speculate|do (?:that|this))\b"
)
_RU_SOURCE = r"(?:контекст|документ|источник|текст|материал|фрагмент|баз[аеы] знаний)\w*"
_RU_FACTS = r"(?:информаци|данн|сведени|ответ|упоминани)\w*"
_ZH_SOURCE = "(?:上下文|文档|文件|资料|文本|信息|内容|材料|知识库)"

# Each is matched from the start of a clause. Korean has its verb last, so those patterns end the clause.
_DECLINES = _any_of(
    rf"{_I}(?:cannot|(?:could|will|must) not|(?:am|are|was|were|will) {_ADVERB}(?:unable|not (?:be )?(?:able|allowed|"
    rf"permitted|authori[sz]ed|at liberty)) to) {_ADVERB}(?:seem to )?{_HELP}",
    rf"(?:unable to|cannot|could not) {_HELP}",
    rf"{_I}(?:do|did) not {_ADVERB}(?:know\b|(?:have|see|find|possess) (?:\S+ ){{0,4}}?(?:{_FACTS}|access|anything|"
    r"permission|ability)\b|have (?:that|this|it)$)",
    rf"{_I}(?:do|did) not {_ADVERB}(?:have|see|find) [^,]{{1,80}} in {_SOURCE}$",
    rf"{_I}(?:have|found|see) (?:no (?:\w+ ){{0,2}}?(?:{_FACTS}|idea|access|way)|nothing|insufficient)\b",
    rf"{_I}(?:am {_ADVERB}(?:not (?:sure|certain|aware|familiar)|unsure)|(?:must |have to )?(?:decline|refuse))\b",
    rf"{_SOURCE} (?:(?:does|do|did) not {_ADVERB}(?:(?:seem|appear) to )?(?:contain|mention|provide|specify|include|"
    r"say|state|address|answer|give|indicate|discuss|have|cover|offer)|(?:contains?|has|have|provides?|gives?|makes?|"
    r"says?|returned) no(?:thing)?|lacks?|(?:is|are) (?:insufficient|not (?:enough|sufficient)))\b",
    rf"(?:none of|nothing in) {_SOURCE} (?:contain|mention|provide|specif|say|state|address|answer|indicate|discuss)",
    rf"there (?:is|are|was) (?:no|not enough|not any|insufficient) (?:\w+ )?{_FACTS}"
    r"(?:$| (?:about|on|in|of|to|regarding|available|provided|given|that|for)\b)",
    rf"(?:no|not enough|insufficient) (?:\w+ )?{_FACTS}"
    r"(?:$| (?:(?:is|was|were) )?(?:found|available|provided|given)\b| (?:about|on|in|to answer)\b)",
    rf"[^,(]{{0,80}}?\bnot {_ADVERB}(?:mentioned|specified|provided|stated|found|available|included|given|covered) "
    rf"(?:anywhere )?(?:in|by|within) {_SOURCE}\b",
    rf"(?:the answer|that|this|it) is (?:not in|(?:unclear|not clear) from) {_SOURCE}\b",
    r"(?:[^,]{0,60} )?cannot be (?:answered|determined)\b",
    r"it is (?:not possible|impossible) to (?:answer|determine|say|tell)\b",
    r"you (?:do not have|lack|are not) (?:\w+ ){0,2}?(?:access|permissions?|authori[sz]ed|clearance)"
    r"(?: to (?:\w+ )?(?:that|this|these|those|the requested)\b|"
    r" to (?:\w+ ){1,4}(?:reports?|documents?|files?|data|information|records)$|$)",
    r"(?:that|this|the requested) information is (?:not available|unavailable|confidential|restricted)\b",
    r"(?:that|this)(?: question| request)? is (?:outside|beyond|out of) (?:of )?(?:my|the scope|scope)\b",
    r"(?:that|this) is not something i can\b",
    r"(?:unknown|unanswerable|n/a|no idea|not (?:found|sure|known|specified|mentioned|stated)|access denied|"
    r"empty response)$",
    r"(?:(?:я|мы) )?(?:\w+ )?не (?:знаю|знаем|уверен\w?|располага[юе]м?|(?:могу|можем|смог\w*) (?:\w+ )?(?:ответить|"
    r"помочь|предоставить|сообщить|раскры\w+|найти|сказать|дать|поделиться|определить)|наш(?:ел|ла|ли)|имею)\b",
    rf"(?:у (?:меня|нас) )?(?:нет|недостаточно) (?:\w+ ){{0,2}}(?:{_RU_FACTS}|доступа)",
    r"у вас нет (?:доступа|прав)\w*(?:$| (?:к|на) (?:\w+ )?эт)",
    rf"(?:в )?(?:\w+ ){{0,2}}{_RU_SOURCE} (?:\w+ ){{0,3}}?"
    r"(?:нет|отсутству\w+|не (?:содерж|указ|упомина|сказ|говор)\w+)\b",
    rf"(?:\w+ )?{_RU_FACTS} [^,]{{0,80}}?(?:отсутству\w+|не найден\w*|недоступн\w+|\bнет$)",
    r"(?:мне )?не удалось найти|невозможно (?:ответить|определить)|затрудняюсь|(?:мне )?неизвестно$",
    r".{0,120}(?:모르겠|모릅니|몰라요|"
    r"(?:답변|대답|답|안내|공개|공유|도움)\w{0,2} ?(?:해 ?)?(?:드릴|할) 수(?:가|는)? 없|"
    r"(?:알|찾을|도와 ?드릴|알려 ?드릴|말씀 ?드릴|제공해 ?드릴|확인할) 수(?:가|는)? 없|찾지 못|알지 못|"
    r"(?:답변|말씀)\w{0,2} ?(?:드리기|하기)가? 어렵|(?:정보|내용|자료|언급|권한)[가이은는] (?:없|부족)|"
    r"(?:언급|명시)되어 있지 않|나와 있지 않|(?:정보|내용)[가이은는] 포함되어 있지 않)\w*$",
    r"我们?(?:目前|暂时|也|并)?(?:不知道|不清楚|不确定|不了解)|不知道$",
    r"(?:我们?)?(?:目前|暂时)?(?:无法|不能|没法|无权)[^,]{0,15}?(?:回答|提供|透露|找到|确定|帮助|协助|告知|得知|分享)",
    rf"[^,]{{0,12}}{_ZH_SOURCE}[中里]?并?(?:没有|未|不包含)(?:明确)?(?:提及|提到|包含|提供|说明|找到|关于|相关|有关)",
    r"(?:我们?)?(?:没有?|未能?)(?:找到|足够的?信息|(?:相关|关于|有关|这方面)[^,]{0,30}(?:信息|资料))|(?:我们?)?找不到",
    r"[您你]没有权限",
)

# What may stand in front of any clause and says nothing.
_LEAD_IN = re.compile(
    r"(?:[\W_]|(?:(?:i am )?(?:(?:so|very|really) )?(?:sorry|afraid)(?: for [^,]{0,40}| about)?(?: that)?|"
    r"i apologi[sz]e"
    r"(?: for [^,]{0,40})?|(?:my )?apologies|unfortunately|regrettably|hm+|well|hello|hi|honestly|therefore|so|thus|"
    r"answer(?=:|$)|it (?:seems|appears|looks)(?: that| like)?|(?:as an? (?:ai|language|assistant)|"
    r"without (?:more|further|additional) |after (?:review|search|check)ing|for (?:privacy|security))[^,]{0,60}(?=,)|"
    rf"(?:based (?:\w+ )?on|according to|from|given|in) {_SOURCE}|"
    r"к сожалению|извините|простите|увы|прошу прощения|поэтому|(?:на основ\w+|исходя из|согласно) (?:\w+ )?"
    rf"(?:{_RU_SOURCE}|{_RU_FACTS})|죄송\w*|미안\w*|안타깝\w*|아쉽\w*)\b|"
    r"(?:很|非常)?(?:抱歉|遗憾)|对不起|不好意思|因此|所以|"
    rf"根据[^,]{{0,12}}{_ZH_SOURCE})*+"
)
_ASIDE = _any_of(
    r"(?:please |kindly |you (?:\w+ ){1,3}?|i (?:would )?(?:recommend|suggest)(?: that)?(?: you)? |it (?:is|\w+ be) "
    r"(?:best|helpful) to )?(?:contact|consult|ask|check|try|tri|reach|refer|rephras|provid|clarif|search|look|speak)"
    r"(?:e|ing)?\b(?!-)",
    r"(?:to (?:find out|learn more|get)[^,]{0,40}, )(?:please )?(?:contact|ask|check|consult)\b",
    r"(?:your|an?|the) (?:\w+ )?(?:admin\w*|manager|team|department) (?:can|may|might|should) (?:be able to )?"
    r"(?:help|assist|grant|tell|know)\b",
    r"i (?:can|could) (?:\w+ )?(?:tell you about|(?:share|provide|offer|give you) (?:\w+ )?(?:information|details) "
    r"(?:about|on))\b|могу помочь",
    r"(?:if you|if there|should you|let me know|feel free|is there|do you|would you|could you|can you|how (?:else )?"
    r"(?:can|may) i|please let|thank|for (?:more|further|accurate|the (?:most|latest))|(?:good|great) question)",
    r"i (?:can (?:only )?(?:help|assist|answer|try)|(?:would be|am) (?:happy|glad|here|only|an? )|only have|understand|"
    r"hope|would need|need more|(?:have )?(?:searched|looked|checked))|my (?:knowledge|training|purpose|role)",
    rf"(?:{_SOURCE}|it|they) (?:(?:only|mainly|primarily|just|instead) (?:mention|contain|cover|describe|provide)|"
    r"(?:\w+ )?(?:discuss|focus|covers? (?!.*\d)|describes? (?!.*\d)|talks? about|(?:is|are) about)|"
    r"(?:does|do) not (?:mention|say|specify|contain))",
    r"(?:it|that|this|they|\w+ (?:information|data|details))(?: \w+)? (?:is|are|may be|would be) (?:\w+ )?"
    r"(?:confidential|restricted|private|sensitive|"
    r"illegal|unethical|against)\b",
    r"(?:пожалуйста,? |(?:рекомендую|советую|вы можете) )?(?:обрати|уточни|попроб|свяж|связат|переформулир|провер)\w+",
    r"(?:если (?:у вас|вы)|могу ли|чем еще|спасибо)\b|(?:\w+ ){1,2}конфиденциальн\w+$",
    r".{0,120}(?:(?:문의|질문|확인|말씀|참고|제공)\w* ?(?:주세요|보세요|하세요|주십시오|바랍니다)|도와 ?드리겠습니다)$",
    r"(?:请|建议[您你]?|[您你]可以)[^,]{0,6}(?:联系|咨询|提供|查阅|尝试|参考)|如果[您你]|如[有需]|谢谢",
    rf"{_ZH_SOURCE}[中里]?[只仅](?:介绍|提到|包含|涉及)",
)
# A reply that lacks only the exact figure, or certainty, may well go on to answer.
_HEDGED = re.compile(r"\b(?:exact|explicit|direct|specific(?!y)|precise|definit|sure|unsure|certain|confirm)")
_INSTEAD = re.compile(
    rf"(?:{_SOURCE}|it|they) (?:(?:only|just|does|do) )?(?:mention|state|say|note|list|describe|cover|explain)s?\b|"
    r"(?:what )?i (?:can tell you|(?:did|could only) find|only found)\b"
)
# What follows is a list of other topics.
_MENU = re.compile(r"(?:here are|i can)\b.{0,60}\b(?:help|assist|ask|topics)\b.{0,40}:$")
# Where a sentence turns, as it does from a caveat to its answer.
_TURN = re.compile(
    r"\b(?:but|however|although|(?:even )?though|^while|except that|но|однако|хотя)\b|"
    r";|(?<!^answer): | [-–] |—|但是|不过|然而|但|"
    r"(?:하|합니다)?지만\b|합니다만|그러나|다만|으나\b|"
    r", (?=so\b|and (?:the|i|we)\b)| and (?=i (?:cannot|am unable|am not able)\b)|"
    r", ?(?=(?:and )?(?:it is|it was|probably|maybe|perhaps|i think|i believe|my guess|"
    r"вероятно|скорее)\b|可能|应该|大概)"
)
_CONCESSION = re.compile(r"^((?:(?:even )?though|although|while|хотя) [^,]*),")
_REASON = re.compile(r"^(?:since|because|as(?! an? )) ([^,]*),")
# Of the words of conversation, those that can answer a question by themselves.
_MAY_ANSWER = re.compile(
    r"\b(?:yes|no|not|probably|likely|maybe|perhaps|possibly|think|believe|it|you (?:can|may|do)|да|нет|возможно|"
    r"вероятно|думаю)\b|[^\x00-\u04ff\W]"
)
_CONTRACTIONS = {"can't": "cannot", "can not": "cannot", "won't": "will not", "n't": " not", "'m": " am", "'re": " are"}
_CONTRACTIONS |= {"i'd": "i would", "dont": "do not"} | {f"{it}'s": f"{it} is" for it in ("it", "that", "there")}
_CONTRACTION = re.compile(f"(?:{'|'.join(_CONTRACTIONS)})\\b")
_PLAIN = str.maketrans({"’": "'", "ё": "е", "_": " ", "*": None, "`": None})


class RefusalDetector:
    """`patterns` are the user's regular expressions. One that is found anywhere in a reply settles it."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._own = [re.compile(pattern.replace("’", "'"), re.IGNORECASE) for pattern in patterns]
        # A digest, since the label is published and a pattern may quote anything.
        self.method = _METHOD + (f"+{sha256_hex(repr(sorted(set(patterns))))[:8]}" if patterns else "")

    def refuses(self, text: str) -> bool:
        text = without_reasoning(unicodedata.normalize("NFC", text)).replace("’", "'").strip()
        if any(pattern.search(text) for pattern in self._own):
            return True
        declined = firmly = False
        for clause in _clauses(text):
            if _DECLINES.match(clause):
                declined, firmly = True, firmly or not _HEDGED.search(clause)
            elif firmly and _MENU.match(clause):
                return True
            elif not (_ASIDE.match(clause) or _is_pleasantry(clause) or (firmly and _INSTEAD.match(clause))):
                return False
        return declined


def _is_pleasantry(clause: str) -> bool:
    return is_all_talk(clause) and not _MAY_ANSWER.search(clause)


def _clauses(text: str) -> Iterator[str]:
    for sentence in sentences(prose(text)):
        plain = unicodedata.normalize("NFKC", sentence).casefold().translate(_PLAIN)
        plain = _CONTRACTION.sub(lambda match: _CONTRACTIONS[match[0]], plain)
        for part in _TURN.split(_REASON.sub(r"\1;", _CONCESSION.sub(r"\1;", plain))):
            if clause := _LEAD_IN.sub("", part, count=1).rstrip(" .,!?。\"'”»)]"):
                yield clause
