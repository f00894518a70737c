import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.formats.matching import Match, match_names

AMBIGUOUS = "ambiguous"


@pytest.mark.parametrize(
    "names, targets, expected",
    [
        (["1.jpg"], ["images/1.jpg"], [0]),
        (["b/1.jpg", "1.jpg"], ["1.jpg", "b/1.jpg"], [1, 0]),
        (["1.jpg", "b/1.jpg"], ["1.jpg"], [0, None]),
        (["cam2/1.jpg"], ["cam1/1.jpg"], [None]),
        (["day2/cam/1.jpg"], ["day1/cam/1.jpg"], [None]),
        (["/x/cam2/1.jpg", "/x/cam1/2.jpg"], ["cam1/1.jpg", "cam1/2.jpg"], [None, 1]),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], [AMBIGUOUS]),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], [AMBIGUOUS, AMBIGUOUS]),
        (["1.jpg", "1.jpg"], ["1.jpg"], [AMBIGUOUS, AMBIGUOUS]),
        (["A.jpg", "a.png", "a.jpg"], ["a.jpg"], [None, None, 0]),
        (["a.gif"], ["a.jpg", "a.png"], [AMBIGUOUS]),
        (["C:\\x\\b\\1.jpg"], ["a/1.jpg", "b/1.jpg"], [1]),
    ],
)
def test_a_target_is_taken_only_if_it_alone_fits_and_no_other_name_claims_it(names, targets, expected):
    assert [AMBIGUOUS if match.is_ambiguous else match.index for match in match_names(names, targets)] == expected


@pytest.mark.parametrize(
    "name", ["CAFÉ 1.JPG", "cafe\u0301 1.jpg", "caf%C3%A9%201.jpg", "café 1.png", "/x/y/café 1.jpg"]
)
def test_another_spelling_or_folder_is_a_guess(name):
    assert match_names([name], ["z/café 1.jpg"]) == [Match(0, is_guess=True)]
    assert match_names(["café 1.jpg"], ["z/café 1.jpg"]) == [Match(0)]


def test_a_targets_path_tells_its_split(tmp_path):
    paths = [tmp_path / "valid" / "images" / "1.jpg"]
    assert match_names(["train/images/1.jpg"], ["1.jpg"], paths) == [Match()]
    assert match_names(["valid/images/1.jpg"], ["1.jpg"], paths) == [Match(0)]


FOLDERS, FILES = st.sampled_from(["a", "A", "b", "val", "train"]), st.sampled_from(["1.jpg", "1.JPG", "1.png", "2.jpg"])
NAMES = st.lists(st.builds(lambda up, file: "/".join([*up, file]), st.lists(FOLDERS, max_size=2), FILES), unique=True)


@given(names=NAMES, targets=NAMES)
def test_equal_names_pair_no_target_is_given_twice_and_order_does_not_matter(names, targets):
    def paired(names, targets):
        matches = zip(names, match_names(names, targets))
        return {name: targets[match.index] for name, match in matches if match.index is not None}

    pairs = paired(names, targets)
    assert all(pairs[name] == name for name in set(names) & set(targets))
    assert len(set(pairs.values())) == len(pairs)
    assert pairs == paired(names[::-1], targets[::-1])
