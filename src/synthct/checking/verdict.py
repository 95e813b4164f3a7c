"""What an input check finds."""

from typing import NamedTuple

from synthct.errors import Refusal

CLEAR_STRANGENESS = 0.85


class Verdict(NamedTuple):
    """`strangeness` is the distance from the training data, over the greatest that is accepted."""

    strangeness: float | None
    problem: str | None

    @property
    def is_clear_pass(self) -> bool:
        """Whether there is no need to ask another bundle."""
        return not self.problem and (self.strangeness or 0) < CLEAR_STRANGENESS


def unsuitable(problems: dict[str, str], modality: str) -> Refusal:
    """From each bundle's name to its objection."""
    reasons = "; ".join(f"for {name}, {problem}" for name, problem in problems.items())
    if modality != "MR":
        return Refusal(f"The radiographs fail the input check: {reasons}. Give upright chest views, or use --force.")
    return Refusal(
        f"The MR fails the input check: {reasons}. It may be another body part or contrast. "
        "Give a suitable scan, fine-tune a bundle, or use --force."
    )
