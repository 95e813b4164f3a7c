import pytest

from helpers import make_series
from synthct import Refusal
from synthct.dicom.selection import SeriesRules, choose_stack
from synthct.dicom.volume import read_stack
from synthct.site_settings import read_site

RULES = SeriesRules(**read_site()["series"], wanted_description="t1|mprage")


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
    with pytest.raises(Refusal, match=r"2 \('t1 \* \*'.*3 \('t1 post'"):
        choose_stack(study, "MR", None, RULES)
    assert choose_stack(study, "MR", "1.2.2", RULES).label == "2"
    assert choose_stack(study, "MR", None, SeriesRules(prefer_description="POST")).label == "3"


def test_a_lone_t2_is_refused_unless_named():
    with pytest.raises(Refusal, match="no MR volume suits"):
        choose_stack(series(2, "T2"), "MR", None, RULES)
    assert choose_stack(series(2, "T2"), "MR", "2", RULES).label == "2"
    with pytest.raises(Refusal, match="no MR series 9"):
        choose_stack(series(2, "T2"), "MR", "9", RULES)
