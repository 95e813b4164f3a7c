"""Choosing among bundles. All that take the input are asked, and a refusal by the right one is final."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from synthct.bundle.bundle import Bundle
from synthct.bundle.protocols import Claim
from synthct.bundle.values import Exam, Prepared, Verdict
from synthct.core.errors import Refusal
from synthct.io.dicom.selection import NoSuitableSeries, SeveralSeries
from synthct.io.source import Source

CHOOSE = "Choose with --bundle (in the app, -m)"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A bundle with the exam that it would take, and how far the two have come."""

    bundle: Bundle
    exam: Exam
    prepared: Prepared | None = None
    verdict: Verdict = field(default_factory=Verdict)
    seconds: float = 0.0
    force: bool = False

    @property
    def is_witness(self) -> bool:
        """The bundle found no series to take. It can still tell that another's exam shows its own body region."""
        return self.exam.taken_as != self.bundle.input

    @property
    def is_only_by_name(self) -> bool:
        return self.bundle.metadata.get("only_by_name", False)

    @property
    def distance(self) -> float:
        """The out-of-distribution score, on a scale that bundles for different anatomy share."""
        check, score = self.bundle.input_check, self.verdict.ood_score
        return math.inf if check is None or score is None or math.isnan(score) else score * check.lead


def claimants(source: Source, bundles: Sequence[Bundle]) -> list[Bundle]:
    """The bundles whose modality the files were meant for."""
    if not bundles:
        raise Refusal("No bundle was found. Give a bundle's folder, or a folder of bundles.")
    claims = [bundle.input.claim(source) for bundle in bundles]
    found = [bundle for bundle, claim in zip(bundles, claims, strict=True) if claim == max(claims)]
    if max(claims) == Claim.NONE:
        return found[:1]  # it will say what it misses
    if len(modalities := dict.fromkeys(bundle.input.modality for bundle in found)) > 1:
        raise Refusal(f"The input could be {' or '.join(modalities)}. {CHOOSE} or --series.")
    if not (checked := [bundle for bundle in found if is_askable(bundle, bundles)]):
        raise Refusal(f"{found[0].name} has no input check, so it is never picked unasked. Give it as the only bundle.")
    return checked


def is_askable(bundle: Bundle, bundles: Sequence[Bundle]) -> bool:
    return len(bundles) == 1 or bundle.input_check is not None


def read_exams(source: Source, bundles: Sequence[Bundle]) -> list[Exam]:
    """A bundle drops out unless one series is of its kind. If that cannot be read, no other stands in for it."""
    exams: list[Exam] = []
    misses = []
    for bundle in claimants(source, bundles):
        try:
            exams += [] if any(exam.taken_as == bundle.input for exam in exams) else [read_after(exams, bundle, source)]
        except NoSuitableSeries as miss:
            misses.append(miss)
    if not exams:
        raise max(misses, key=lambda miss: isinstance(miss, SeveralSeries))
    return exams


def read_after(exams: Sequence[Exam], bundle: Bundle, source: Source) -> Exam:
    """Exams of one volume hold one image, so that what is found out about it serves them all."""
    exam = bundle.input.read(source)
    if exam.volume is None:
        return exam
    same = (e.volume for e in exams if e.volume is not None and e.volume.as_tensor().is_set_to(exam.volume.as_tensor()))
    return replace(exam, image=next(same, exam.image))


def could_take(bundle: Bundle, exam: Exam) -> bool:
    return (bundle.input.modality, len(bundle.input.scan_names)) == (exam.modality, len(exam.taken_as.scan_names))


def candidates_for(exams: Sequence[Exam], bundles: Sequence[Bundle]) -> list[Candidate]:
    """Each bundle, loaded, with the exam that was read as its input. Other body regions' bundles are witnesses."""
    pairs = [(bundle, exam) for bundle in bundles for exam in exams if exam.taken_as == bundle.input]
    if not pairs:
        raise Refusal(f"The exam was read for another input than that of {bundles[0].name}. Read it with that bundle.")
    asked = {bundle.input.body_region for bundle, _ in pairs}
    others = [bundle for bundle in bundles if bundle.input.body_region not in asked]
    pairs += [(bundle, exam) for bundle in others for exam in exams if could_take(bundle, exam)]
    return [Candidate(bundle.load(), exam) for bundle, exam in pairs if is_askable(bundle, bundles)]


def prepare_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Preparing is the costly step, so an exam that no bundle could accept is spared it."""
    screened = [replace(candidate, verdict=candidate.bundle.screen(candidate.exam)) for candidate in candidates]
    if all(candidate.verdict.problem for candidate in screened):
        return screened
    return [candidate if candidate.verdict.ood_score == math.inf else prepared(candidate) for candidate in screened]


def prepared(candidate: Candidate) -> Candidate:
    return replace(candidate, prepared=candidate.bundle.prepare(candidate.exam))


def choose(candidates: Sequence[Candidate], force: bool) -> Candidate:
    """The one bundle that accepts the exam; with `force`, the one that comes nearest."""
    rest = [c for c in candidates if not (c.is_only_by_name and c.verdict.is_other_region)]
    chosen = best_of(candidates if all(c.is_witness for c in rest) else rest, force)
    if chosen.is_only_by_name and len(candidates) > 1:
        name, region = chosen.bundle.root.name, chosen.bundle.input.body_region
        raise Refusal(
            f"This may be a {region}, but {name} is never picked unasked, because a site must commission it first. "
            f"{CHOOSE}."
        )
    return chosen


def best_of(candidates: Sequence[Candidate], force: bool) -> Candidate:
    if force and not any(candidate.prepared for candidate in candidates):
        candidates = list(map(prepared, candidates))
    judged = [replace(c, verdict=c.bundle.check(c.prepared)) if c.prepared else c for c in candidates]
    accepting = [candidate for candidate in judged if not candidate.verdict.problem and not candidate.is_witness]
    if len(accepting) > 1:
        raise Refusal(f"The input could be for {' or '.join(c.bundle.root.name for c in accepting)}. {CHOOSE}.")
    nearest = min(judged, key=nearness)
    if accepting and accepting[0].bundle.input.body_region == nearest.bundle.input.body_region:
        return accepting[0]
    outscored = f"it is more like the body region {nearest.bundle.input.body_region}"
    judged = [replace(c, verdict=replace(c.verdict, problem=c.verdict.problem or outscored)) for c in judged]
    takers = [candidate for candidate in judged if not candidate.is_witness]
    best = min(takers, key=nearness)
    if force:
        return best
    # That it is not their anatomy goes without saying, once the bundle of its own has given its reason.
    takers = [c for c in takers if best.verdict.is_other_region or not c.verdict.is_other_region]
    reasons = [
        f"for {', '.join(c.bundle.root.name for c in takers if c.verdict.problem == problem)}, {problem}"
        for problem in dict.fromkeys(c.verdict.problem for c in takers)
    ]
    reasons += [f"{nearest.bundle.root.name} finds no single series of its kind"] * nearest.is_witness
    raise best.bundle.refusal(best.verdict, "; ".join(reasons))


def nearness(candidate: Candidate) -> tuple[bool, bool, float]:
    return candidate.verdict.is_other_region, candidate.prepared is None, candidate.distance
