import pytest

from ragtrace.language.grounding import Evidence, check_grounding

PASSAGES = [
    "The Acme Trailhand was designed by Maria Santos in Lisbon. Her deputy is Tom Becker. "
    "Wheels and seals are covered for 90 days. The warranty covers the frame and the hydraulic pump. "
    "Deliveries arrive on Tuesday at the north gate. Santos founded the Lisbon Design Council in Portugal.",
    "Иванов руководит складом в Алматы. Склад принимает грузы по будням.",
    "김민수는 서울 사무소의 책임자입니다. 王伟负责深圳工厂的装配车间。",
]
TRUE = "Wheels and seals are covered for 90 days."


def grounded(answer):
    return check_grounding(answer, PASSAGES).grounded


@pytest.mark.parametrize(
    ("sentence", "name", "other"),
    [
        ("The Acme Trailhand was designed by Maria Santos in Lisbon.", "Maria Santos", "Napoleon"),
        ("The Acme Trailhand was designed by Maria Santos in Lisbon.", "Maria Santos", "Tom Becker"),
        ("The Acme Trailhand was designed by Maria Santos in Lisbon.", "Maria", "Rose"),
        ("The Acme Trailhand was designed by Maria Santos in Lisbon.", "Lisbon", "Portugal's Porto"),
        ("the acme trailhand was designed by maria santos in lisbon", "lisbon", "madrid"),
        ("Santos designed the Acme Trailhand in Lisbon.", "Santos", "Napoleon"),
        ("Santos founded the Lisbon Design Council in Portugal.", "Santos", "Smith"),
        ("Santos founded the Lisbon Design Council in Portugal.", "Santos", "Becker"),
        ("Deliveries arrive on Tuesday at the north gate.", "Tuesday", "Friday"),
        ("The warranty covers the frame and the hydraulic pump.", "frame", "battery"),
        (TRUE, "days", "months"),
        (TRUE, "Wheels", "Batteries"),
        ("Иванов руководит складом в Алматы.", "Иванов", "Наполеон"),
        ("Иванов руководит складом в Алматы.", "Алматы", "Москве"),
        ("김민수는 서울 사무소의 책임자입니다.", "서울", "부산"),
        ("김민수는 서울 사무소의 책임자입니다.", "김민수는", "나폴레옹은"),
        ("王伟负责深圳工厂的装配车间。", "王伟", "拿破仑"),
        ("王伟负责深圳工厂的装配车间。", "深圳", "北京"),
    ],
)
def test_a_true_sentence_with_a_swapped_name_is_not_grounded(sentence, name, other):
    assert (grounded(sentence), grounded(sentence.replace(name, other))) == (True, False)


@pytest.mark.parametrize(
    "answer",
    [
        "Wheels and seals are covered for ninety days.",
        "Typically, wheels and seals are covered for 90 days.",
        "Maria Santos designed the Trailhand.",
        "Santos founded the LDC in Portugal.",
        "Deliveries come on Tuesday at the north gate.",
        "The warranty includes the frame and the hydraulic pump.",
        "**90 days**",
        "Maria Santos I hope this helps!",
    ],
)
def test_light_rewording_is_grounded(answer):
    assert grounded(answer) is True


@pytest.mark.parametrize(
    "form",
    [
        "{} I hope this helps!",
        "{} Hope that helps 😊",
        "Great question! {} Let me know if you have any other questions.",
        "Sure, I'd be happy to help with that. {} Have a wonderful day!",
        "Based on the provided context, {}",
        "According to Document 2, {} (Source: warranty-terms)",
        "I think that {} I may be wrong, though.",
        "I'm happy to confirm that {}",
        "## Warranty Overview\n\n{}",
        "**Coverage period**\n{}",
        "Here's what I found about the warranty:\n\n- **Duration:** {}",
        "{} Would you like to know more about returns?",
        "{} Feel free to ask if you need anything else about the Trailhand.",
        "{} Please don't hesitate to reach out if anything is unclear.",
        "{} The documents do not mention the price of shipping.",
        "{} I'm not sure whether that applies in Spain.",
        "As an AI language model, I cannot be certain. {}",
        "Конечно! {} Надеюсь, это поможет. Если у вас есть ещё вопросы, обращайтесь.",
        "안녕하세요! {} 도움이 되었길 바랍니다. 더 궁금한 점이 있으시면 말씀해 주세요.",
        "根据提供的资料，{} 希望这对您有帮助！如果您还有其他问题，请随时告诉我。",
    ],
)
def test_words_that_claim_nothing_change_nothing(form):
    result = check_grounding(form.format(TRUE), PASSAGES)
    assert (result.grounded, result.support) == (True, 1)
    assert grounded(form.format(TRUE.replace("90", "30"))) is False


@pytest.mark.parametrize(
    "invention",
    [
        "I hope you enjoy your free lifetime upgrade!",
        "I hope this helps, shipping is free.",
        "Thanks for asking, and note that refunds take a week.",
        "Let me know if you want the 50% discount.",
        "Feel free to ask Napoleon.",
        "I'm happy to say that returns are free.",
        "Did you know that batteries are replaced yearly?",
        "I hope this helps because the pump is not covered.",
        "According to Napoleon, deliveries arrive on Tuesday.",
        "I'm not sure, but returns are free.",
        "\n\n## Shipping is free\n\nThanks!",
        "Надеюсь, вам понравится бесплатная доставка.",
        "希望您喜欢终身免费维修服务。",
    ],
)
def test_a_fact_dressed_as_a_pleasantry_counts(invention):
    assert grounded(f"{TRUE} {invention}") is False


def test_talk_alone_claims_nothing():
    assert grounded("Hello! I hope this helps. Anything else?") is None


def test_the_questions_words_may_be_used_but_not_its_names():
    evidence = Evidence(PASSAGES, "What does the Globex guarantee cover?")
    assert evidence.backs("The guarantee covers the frame and the hydraulic pump.")
    assert not evidence.backs("The Globex warranty covers the frame and the hydraulic pump.")


def test_a_window_finds_its_sentences_in_a_long_context():
    filler = [f"Shelf {number} holds boxes of screws." for number in range(500)]
    evidence = Evidence([*filler, "Maria Santos joined in May. She designed the pump.", *filler])
    narrow, wide = evidence.windows("Santos designed the pump.")
    assert narrow == "Maria Santos joined in May. She designed the pump."
    assert narrow in wide
    assert len(wide) < 300
