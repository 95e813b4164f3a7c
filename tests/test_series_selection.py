import pytest
from pydicom import Dataset

from helpers import SAGITTAL, make_series, save
from synthct import Bundle, Refusal
from synthct.core.site_settings import SeriesSettings
from synthct.io.dicom.contrast import contrast_of
from synthct.io.dicom.selection import SeriesRules, choose_stack
from synthct.io.dicom.volume import read_stack
from synthct.io.source import Source

RULES = Bundle("mr_to_ct_head").input.channels[0].rules(Source([]))


def series(number, description="", kind="M", **tags):
    tags = {"SeriesInstanceUID": f"1.2.{number}", "ImageType": ["ORIGINAL", "PRIMARY", kind], **tags}
    return make_series(shape=(5, 4, 3), SeriesNumber=number, SeriesDescription=description, **tags)


def test_the_t1_is_picked_from_a_whole_study():
    study = series(1, "t1 scout", "LOCALIZER") + series(2, "t2_tse") + series(3, "T1 FLAIR") + series(4, "other")
    assert choose_stack(study + series(5, Modality="CT"), "MR", None, RULES).label == "3"


@pytest.mark.parametrize("rival", ["T1 localizer", "T1_map", "t2_tse_post1", "3D FLAIR"])
def test_a_name_with_t1_in_it_is_not_enough(rival):
    assert choose_stack(series(1, rival) + series(2, "3D TFE"), "MR", None, RULES).label == "2"


def test_a_broken_series_matters_only_if_it_is_chosen():
    study = series(1, "DTI", ImageOrientationPatient=[1, 0]) + series(2, "T1")
    assert choose_stack(study, "MR", None, RULES).problem is None
    with pytest.raises(Refusal, match="ImageOrientationPatient"):
        read_stack(choose_stack(study, "MR", "1", RULES))


def test_dixon_gives_its_in_phase_image():
    study = [image for kind in ("W", "F", "IP", "OP") for image in series(7, "t1 dixon", kind)]
    assert {frame.image_type[2] for frame in choose_stack(study, "MR", None, RULES).frames} == {"IP"}


@pytest.mark.parametrize("keyword", ["EchoTime", "TemporalPositionIdentifier", "AcquisitionNumber"])
def test_echoes_and_time_points_are_listed_and_can_be_named(keyword):
    study = series(7, **{keyword: 1}) + series(7, **{keyword: 2})
    with pytest.raises(Refusal, match=r"7:1 .*5 slices.*7:2"):
        choose_stack(study, "MR", None, RULES)
    assert {frame.get(keyword) for frame in choose_stack(study, "MR", "7:2", RULES).frames} == {2}


def test_two_t1s_need_a_choice_which_the_site_can_make():
    study = series(2, "t1 ID-4711 quixote") + series(3, "t1 post")
    with pytest.raises(Refusal, match=r"2 \(5 slices.*; 3 \(5 slices"):
        choose_stack(study, "MR", None, RULES)
    assert choose_stack(study, "MR", "1.2.2", RULES).label == "2"
    assert choose_stack(study, "MR", None, SeriesRules(prefer_description="POST")).label == "3"


@pytest.mark.parametrize(
    ("description", "tags", "contrast"),
    [
        ("AX T1 FS POST", {}, "t1_fat_suppressed"),
        ("t1_tse_fs_tra", {}, "t1_fat_suppressed"),
        ("T1FS", {}, "t1_fat_suppressed"),
        ("T1W_SPIR", {}, "t1_fat_suppressed"),
        ("Ax T1 +C", {"ScanOptions": ["SAT_GEMS", "FS"]}, "t1_fat_suppressed"),
        ("Ax T1 FSE", {"ScanOptions": "PFP"}, "t1"),
        ("3D FSPGR", {}, "t1"),
        ("T1 non-FS", {}, "t1"),
        ("T1 FLAIR", {"EchoTime": 20, "InversionTime": 800}, "t1"),
        ("Ax T2 FLAIR", {}, "flair"),
        ("t2_tirm_tra_dark-fluid", {}, "flair"),
        ("t2_tirm_cor", {}, "t2_fat_suppressed"),
        ("Ax T2 FRFSE", {}, "t2"),
        ("", {"EchoTime": 98}, "t2"),
        ("", {"EchoTime": 120, "InversionTime": 2500}, "flair"),
        ("", {"EchoTime": 4.6}, None),
    ],
)
def test_the_contrast_follows_from_the_description_or_the_tags(description, tags, contrast):
    assert contrast_of(choose_stack(series(1, description, **tags), "MR")) == contrast


@pytest.mark.parametrize(
    ("name", "best_first"),
    [("mr_to_ct_head", ["T1", "3D TFE", "T2", "FLAIR"]), ("mr_to_ct_limb", ["T1", "3D TFE", "AX T1 FS POST", "T2"])],
)
def test_each_bundle_takes_the_best_of_its_contrasts_and_no_other(name, best_first):
    rules = Bundle(name).input.channels[0].rules(Source([]))
    study = [image for number, words in enumerate([*best_first, "STIR"]) for image in series(number, words)]
    for number in range(len(best_first)):
        assert choose_stack(study[5 * number :], "MR", None, rules).label == str(number)
    with pytest.raises(Refusal, match="no MR volume suits"):
        choose_stack(study[-5:], "MR", None, rules)


def test_a_site_may_let_in_another_contrast_and_the_result_says_so(tmp_path):
    head, folder = Bundle("mr_to_ct_head").input, save(make_series(SeriesDescription="T1 FS"), tmp_path)
    with pytest.raises(Refusal, match="no MR volume suits"):
        head.read(Source([folder]))
    for site in (SeriesSettings(prefer_description="fs"), SeriesSettings(skip_description="scout")):
        (note,) = head.read(Source([folder], rules=site)).notes
        assert note == "The series is a T1 with fat suppression. The bundle was not measured on that."


def test_a_lone_stir_is_refused_unless_named():
    with pytest.raises(Refusal, match="no MR volume suits"):
        choose_stack(series(2, "STIR"), "MR", None, RULES)
    assert choose_stack(series(2, "STIR"), "MR", "2", RULES).label == "2"
    with pytest.raises(Refusal, match="no MR series 9"):
        choose_stack(series(2, "T2"), "MR", "9", RULES)


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def enhanced(number, *components, shared=False):
    """One file with a volume for each component, and nothing in ImageType or FrameType to tell them apart."""

    def frame_type(component):
        kind = item(FrameType=["ORIGINAL", "PRIMARY", "T1", "NONE"], ComplexImageComponent=component)
        return {"MRImageFrameTypeSequence": [kind]}

    slices = series(number, "t1", "T1")
    slices[0].SharedFunctionalGroupsSequence = [item(**frame_type(components[0]))] if shared else []
    slices[0].PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            **({} if shared else frame_type(component)),
        )
        for component in components
        for image in slices
    ]
    return slices[:1]


def ge_phase(number):
    slices = series(number, "t1", "OTHER")
    for image in slices:
        image.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 1)
    return slices


@pytest.mark.parametrize(
    "other",
    [
        enhanced(1, "PHASE"),
        enhanced(1, "IMAGINARY", shared=True),
        series(1, "t1", "T1", ComplexImageComponent="REAL"),
        ge_phase(1),
    ],
)
def test_only_a_magnitude_image_is_selected(other):
    assert choose_stack(other + enhanced(2, "MAGNITUDE"), "MR", None, RULES).label == "2"
    with pytest.raises(Refusal, match=r"no MR volume suits.*(PHASE|IMAGINARY|REAL)"):
        choose_stack(other, "MR", None, RULES)


def test_the_magnitude_frames_of_a_mixed_file_are_selected():
    stack = choose_stack(enhanced(1, "PHASE", "MAGNITUDE"), "MR", None, RULES)
    assert [frame.index for frame in stack.frames] == [5, 6, 7, 8, 9]


def corrected(number, term, **tags):
    return series(number, f"t1_{term}", ImageType=["ORIGINAL", "PRIMARY", "M", "NORM", term], **tags)


@pytest.mark.parametrize(("worse", "better"), [("ND", "DIS3D"), ("ND", "DIS2D"), ("DIS2D", "DIS3D")])
def test_the_distortion_corrected_twin_is_preferred(worse, better):
    study = corrected(1, worse) + corrected(2, better)
    assert choose_stack(study, "MR", None, RULES).label == "2"
    assert choose_stack(study, "MR", "1", RULES).label == "1"
    assert choose_stack(study, "MR", None, SeriesRules(prefer_description=worse)).label == "1"


@pytest.mark.parametrize("tags", [{"EchoTime": 12}, {"orientation": SAGITTAL}])
def test_distortion_correction_does_not_decide_between_different_scans(tags):
    with pytest.raises(Refusal, match="2 MR volumes"):
        choose_stack(corrected(1, "ND") + corrected(2, "DIS2D", **tags), "MR", None, RULES)


def test_a_list_gives_the_facts_to_choose_by():
    study = series(2, "t1", RepetitionTime=500, EchoTime=4.6) + corrected(3, "ND", ContrastBolusAgent="Dr Who's")
    with pytest.raises(Refusal) as refusal:
        choose_stack(study, "MR", None, RULES)
    assert str(refusal.value).endswith(
        ": 2 (5 slices, axial, 2 x 1.5 x 2.8 mm, TR 500 ms, TE 4.6 ms, M); "
        "3 (5 slices, axial, 2 x 1.5 x 2.8 mm, M, NORM, ND, contrast agent stated)."
    )
