"""What pytest's summary says of fixtures whose live test did not run, so that a green run does not mislead."""

from collections import Counter
from collections.abc import Sequence

# A property of a fixture's tests. Its value is one of these two, or the state of a fixture that is not approved.
LIVE_PROPERTY = "ragtrace_live"
RAN, NO_LIVE_HALF = "ran", "no-live-half"

_APPROVE = "Read each, then run: ragtrace incident approve FILE --by NAME"
_NO_TARGET = (
    "No target is set. Write an eval config that names your test environment, and pass it with "
    "--ragtrace-config FILE or the ini option ragtrace_config."
)
_REASONS: dict[object, str] = {
    "draft": f"Not approved yet ({{}}). {_APPROVE}",
    "voided": f"Edited after approval ({{}}). {_APPROVE}",
    NO_LIVE_HALF: "No live half ({}). Capture the request again, with the key and the plain manifest.",
    None: "The live test was not selected, was not reached, or could not start ({}). Select it, or mend its error.",
}


def live_summary(states: Sequence[object], has_target: bool) -> list[str]:
    """A heading and its lines, from each fixture's property or None. Nothing if every live test ran."""
    counts = Counter(states)
    ran = counts.pop(RAN, 0)
    if not counts:
        return []
    if ran:
        lines = [f"ragtrace: the live test ran for only {ran} of {len(states)} fixtures"]
    else:
        lines = [
            "ragtrace: no live test ran",
            "No incident fixture was tried on your application, so this run does not show that any leak is fixed.",
        ]
    if not has_target:
        lines.append(_NO_TARGET)
        del counts[None]
    return lines + [
        reason.format(f"{counts[state]} of {len(states)}") for state, reason in _REASONS.items() if counts[state]
    ]
