"""Registering an MR to a CT by mutual information, with SimpleITK."""

import numpy as np
import SimpleITK as sitk
import torch
from monai.data import MetaTensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.itk import to_itk
from synthct.core.resample import coarsened, upright
from synthct.mr.pairing.search import AS_T1, likely_poses

COARSE_MM, FINE_MM = 4.0, 2.0
MAX_SAMPLES = 40_000
TURNED_STARTS = 3
SKIN_MM = 6.0
OTHER_SHARE = 0.2
CONTROL_POINT_MM, MAX_BEND_MM = 50.0, 22.0
# HU to a shade that spends the histogram's bins on fat and muscle, where an MR has its contrast.
CT_SHADES = ([-1000, -200, 150, 600], [0, 1, 4, 5])


def shaded(ct: MetaTensor) -> MetaTensor:
    return Grid.of(ct).holding(torch.from_numpy(np.interp(voxels_of(ct), *CT_SHADES)).float())


def mutual_information(fixed: sitk.Image) -> sitk.ImageRegistrationMethod:
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, MAX_SAMPLES / fixed.GetNumberOfPixels()), seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    return method


def refine(ct: sitk.Image, mr: sitk.Image, transform: sitk.Euler3DTransform, step_mm: float) -> float:
    """Improve `transform` in place, and give the mutual information that it reaches."""
    method = mutual_information(ct)
    method.SetOptimizerAsRegularStepGradientDescent(step_mm, step_mm / 50, 150, 0.7, 1e-9)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetMetricFixedMask(under_the_skin(ct))
    method.SetInitialTransform(transform)
    try:
        method.Execute(ct, mr)
    except RuntimeError:  # the images have moved apart
        return 0.0
    return -method.GetMetricValue()


def rigid_transform(mr_to_ct: np.ndarray, mr_centre_mm: np.ndarray) -> sitk.Euler3DTransform:
    """ITK's map from CT to MR, turning about the MR's centre."""
    centre_in_ct_mm = mr_to_ct[:3] @ [*mr_centre_mm, 1]
    rigid = sitk.Euler3DTransform(swap_lps_and_ras(centre_in_ct_mm).tolist())
    rigid.SetMatrix(swap_lps_and_ras(swap_lps_and_ras(mr_to_ct[:3, :3]).T).ravel().tolist())
    rigid.SetTranslation(swap_lps_and_ras(mr_centre_mm - centre_in_ct_mm).tolist())
    return rigid


def under_the_skin(ct: sitk.Image) -> sitk.Image:
    """Couches and coils press the skin into other shapes, while bone and muscle keep their places."""
    radius = max(1, round(SKIN_MM / ct.GetSpacing()[0]))
    return sitk.BinaryErode(sitk.BinaryFillhole(ct > 0.5), (radius, radius, 0))


def within_reach(ct: sitk.Image, mr: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    """The part of a CT that the MR covers, so that the samples are not spent on the rest of a whole body."""
    covered = sitk.Resample(sitk.Cast(mr * 0 + 1, sitk.sitkUInt8), ct, transform, sitk.sitkNearestNeighbor)
    shape = sitk.LabelShapeStatisticsImageFilter()
    shape.Execute(covered)
    box = shape.GetBoundingBox(1) if shape.HasLabel(1) else (0, 0, 0, *ct.GetSize())
    return sitk.RegionOfInterest(ct, box[3:], box[:3]) if min(box[3:]) >= 4 else ct


def register(ct: MetaTensor, mr: MetaTensor, deformable: bool = False) -> sitk.Transform:
    """The map from points of the CT to points of the MR, in LPS mm. `mr` has its tissue near 1."""

    def pair_at(spacing_mm: float) -> tuple[sitk.Image, sitk.Image]:
        # The MR keeps its own axes: padding an oblique one would give it edges that are not the patient's.
        return to_itk(shaded(upright(ct, [spacing_mm] * 3, AIR_HU))), to_itk(coarsened(mr, [spacing_mm] * 3))

    fixed, moving = pair_at(COARSE_MM)
    tried = []
    for mr_to_ct in likely_poses(ct, mr, TURNED_STARTS):
        rigid = rigid_transform(mr_to_ct, Grid.of(mr).corners_mm().mean(0))
        tried.append((refine(within_reach(fixed, moving, rigid), moving, rigid, 2.0), rigid))
    _, rigid = max(tried, key=lambda attempt: attempt[0])
    fixed, moving = pair_at(FINE_MM)
    fixed = within_reach(fixed, moving, rigid)
    refine(fixed, moving, rigid, 1.0)
    if not deformable:
        return rigid

    mesh = np.maximum(1, np.round(np.multiply(fixed.GetSize(), FINE_MM / CONTROL_POINT_MM))).astype(int)
    spline = sitk.BSplineTransformInitializer(fixed, mesh.tolist())
    method = mutual_information(fixed)
    # Bone is a small share of the voxels and matters most, so it is sampled in full and the rest thinly.
    bone = sitk.BinaryDilate(fixed > CT_SHADES[1][-2] + 0.1, (3, 3, 3))
    thinned = sitk.GetArrayFromImage(bone) | (np.random.default_rng(0).random(fixed.GetSize()[::-1]) < OTHER_SHARE)
    sampled = sitk.GetImageFromArray(thinned)
    sampled.CopyInformation(fixed)
    method.SetMetricFixedMask(sampled)
    method.SetMetricSamplingPercentage(min(1.0, MAX_SAMPLES / 2 / thinned.sum()), seed=1)
    method.SetOptimizerAsLBFGSB(numberOfIterations=60, lowerBound=-MAX_BEND_MM, upperBound=MAX_BEND_MM)
    method.SetMovingInitialTransform(rigid)
    method.SetInitialTransform(spline)
    try:
        method.Execute(fixed, moving)
    except RuntimeError as error:
        raise Refusal("The MR and the CT overlap too little to register.") from error
    return sitk.CompositeTransform([rigid, spline])


def register_cts(real: MetaTensor, synthetic: MetaTensor) -> np.ndarray:
    """The rigid map (4, 4) from points of the synthetic CT to points of the real one, in RAS mm."""
    cells = coarsened(synthetic, [FINE_MM] * 3)
    as_t1 = Grid.of(cells).holding(torch.from_numpy(np.interp(voxels_of(cells), *AS_T1)).float())
    rigid = sitk.Euler3DTransform(register(real, as_t1))
    # A T1's shades do not tell bone from air, so the last step is on those of a CT.
    fixed, moving = to_itk(shaded(upright(real, [FINE_MM] * 3, AIR_HU))), to_itk(shaded(cells))
    refine(within_reach(fixed, moving, rigid), moving, rigid, 0.5)
    lps = np.eye(4)
    lps[:3] = np.column_stack([np.reshape(rigid.GetMatrix(), (3, 3)), rigid.TransformPoint((0, 0, 0))])
    return np.linalg.inv(swap_lps_and_ras(swap_lps_and_ras(lps).T).T)
