"""The one namespace that bundle configs name. The modules behind it may move; these names are part of the format."""

from typing import Any

from synthct.core.process import import_with_monai

# Imported on first use, so that inference never loads what only training needs.
_NAMES = {
    "bundle.bundle": "Bundle",
    "bundle.uncertainty": "Uncertainty",
    "bundle.weights": "Part load_weights",
    "core.hounsfield": "CtScale",
    "core.precision": "choose_device choose_dtype",
    "mr.anatomy.recogniser": "Recogniser",
    "mr.anatomy.review": "ReviewAnatomy",
    "mr.anatomy.training": "RecogniserSample recogniser_loss",
    "mr.augment": "RandomPatch",
    "mr.check": "InputCheck",
    "mr.diffusion.inferer": "DiffusionInferer",
    "mr.diffusion.objective": "DiffusionObjective",
    "mr.diffusion.process": "GaussianDiffusion",
    "mr.input": "VolumeInput",
    "mr.network": "SwinVnet",
    "mr.pairs": "pair_training_array",
    "mr.simulation.patches": "SimulatedPatch",
    "mr.postprocess": "ClearAir ToInputGrid",
    "mr.preprocess": "CompressIntensity NormaliseToTissue ResizeToSpacing ZeroNonFinite ZeroOutsideBody",
    "workflows.evaluate.cohort": "evaluate",
    "workflows.run.batch": "find_tasks",
    "workflows.run.evaluator": "BundleEvaluator",
    "workflows.train.data": "MappedCases PooledCases Split",
    "workflows.train.export": "BundleExport",
    "workflows.train.mixed": "MixedCases",
    "workflows.train.optimizer": "MuonAdamW",
    "workflows.train.parts": "PartExport starting_part",
    "workflows.train.regions": "RegionCases",
    "workflows.train.start": "bundle_to_train starting_network",
    "workflows.train.trainer": "BundleTrainer",
    "workflows.train.validation": "Validation",
    "xray.cases": "chest_training_array",
    "xray.check": "RadiographCheck",
    "xray.inferer": "ProjectionInferer",
    "xray.input": "RadiographInput",
    "xray.lungs": "LungMeasure",
    "xray.network": "PerX2CT",
    "xray.preprocess": "MatchHistograms PlaceRadiographs RebinToIsocentre",
    "xray.radiographs.real2sim": "CycleGan cycle_loss",
    "xray.refiner": "Refiner",
    "xray.training.augment": "RandomExam RandomSlices",
    "xray.training.drafts": "RandomBox RandomDraft",
    "xray.training.locator": "locator_loss random_locator_sample random_locator_views",
    "xray.training.new_patients": "RandomChest",
    "xray.training.objective": "ProjectionObjective",
    "xray.training.real2sim": "UnpairedSamples",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_with_monai(f"synthct.{_MODULES[name]}"), name)
