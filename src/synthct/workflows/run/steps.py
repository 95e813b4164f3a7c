"""The steps of a run, each timed. `synthesise` calls them in turn, and each operator wraps one."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from synthct.bundle import choice
from synthct.bundle.bundle import Bundle
from synthct.bundle.choice import Candidate
from synthct.bundle.values import Exam, Seconds, SyntheticCt
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.io.source import Source


@quiet_pydicom()
def read(source: Source, bundles: Sequence[Bundle]) -> tuple[Exam, ...]:
    """One exam for each kind of series that a bundle wants. Those bundles are loaded too."""
    start, exams = perf_counter(), choice.read_exams(source, bundles)
    choice.candidates_for(exams, bundles)
    return tuple(replace(exam, read_seconds=perf_counter() - start) for exam in exams)


def prepare(exams: Sequence[Exam], bundles: Sequence[Bundle]) -> tuple[Candidate, ...]:
    candidates, start = choice.candidates_for(exams, bundles), perf_counter()
    candidates = choice.prepare_candidates(candidates)
    return tuple(replace(candidate, seconds=perf_counter() - start) for candidate in candidates)


def check(candidates: Sequence[Candidate], force: bool) -> Candidate:
    start, chosen = perf_counter(), choice.choose(candidates, force)
    return replace(chosen, force=force, seconds=chosen.seconds + perf_counter() - start)


def infer(chosen: Candidate) -> SyntheticCt:
    start, result = (
        perf_counter(),
        chosen.bundle.infer(chosen.prepared or chosen.bundle.prepare(chosen.exam), chosen.verdict, chosen.force),
    )
    return replace(result, seconds=Seconds(chosen.exam.read_seconds, chosen.seconds + perf_counter() - start))


def synthesise(source: Source, bundles: Sequence[Bundle], force: bool = False) -> SyntheticCt:
    """From files to a CT in memory. With `force`, an exam that fails the check is made all the same, and says so."""
    return infer(check(prepare(read(source, bundles), bundles), force))
