import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmrel.datasets import SceneDataset
from mmrel.datasets.generated import PREDICATES
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder

FLIP = dict(type="RandomFlip", prob=1.0)
MOVING = [
    FLIP,
    dict(type="Resize", scale=(200, 120)),
    dict(type="RandomCrop", crop_size=(90, 90), allow_negative_crop=True),
    dict(type="MinIoURandomCrop"),
    dict(type="Expand", ratio_range=(1, 2)),
    dict(type="RandomShift", prob=1.0, max_shift_px=60),
    dict(type="RandomAffine", max_translate_ratio=0.4),
    dict(type="TranslateX", min_mag=0.3, max_mag=0.4),
    dict(type="Rotate", max_mag=15.0),
    dict(type="RandomErasing", n_patches=2, ratio=0.4, bbox_erased_thr=0.3),
    dict(type="FilterAnnotations", min_gt_bbox_wh=(33, 33), keep_empty=False),
    dict(type="RandomChoice", transforms=[[FLIP], [dict(type="Pad", size_divisor=64)]]),
]


def dataset(folder, *steps, **options):
    loading = [dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "LoadRelations")]
    pipeline = [*loading, *steps, dict(type="PackRelationInputs")]
    # Serialising ends with a garbage collection, which takes far longer than all the rest.
    return SceneDataset(data_root=str(folder), pipeline=pipeline, serialize_data=False, **options)


def triplets(sample):
    relations = sample.gt_relations
    return list(zip(relations.subjects.tolist(), relations.labels.tolist(), relations.objects.tolist()))


def edited(scenes, folder, edit):
    shutil.copytree(scenes / "images", folder / "images")
    content = json.loads((scenes / "train.json").read_text())
    edit(content)
    (folder / "train.json").write_text(json.dumps(content))
    return folder


def with_names(scenes, folder, *names):
    return edited(scenes, folder, lambda c: [row.update(name=name) for row, name in zip(c["rel_categories"], names)])


@pytest.fixture(scope="module")
def numbered(scenes, tmp_path_factory):
    """Each box has a class of its own, so that it can be recognised wherever it ends up. Some are crowds."""

    def number(content):
        content["categories"] = [dict(id=row["id"], name=str(row["id"])) for row in content["annotations"]]
        for row in content["annotations"]:
            row.update(category_id=row["id"], iscrowd=int(row["id"] % 7 == 1))

    return edited(scenes, tmp_path_factory.mktemp("numbered"), number)


@pytest.mark.parametrize("first", MOVING, ids=lambda step: step["type"])
@settings(max_examples=8)
@given(second=st.sampled_from(MOVING[:3]), index=st.integers(0, 7))
def test_exactly_the_relations_between_surviving_boxes_remain(numbered, first, second, index):
    np.random.seed(index)
    sample = dataset(numbered, first, second)[index]["data_samples"]
    scene, labels = open_folder(numbered).split("train").scenes[index], sample.gt_instances.labels.tolist()
    before = [(scene.labels[s], max(p, 1), scene.labels[o]) for s, p, o in scene.relations.tolist()]  # left = right
    assert [(labels[s], max(p, 1), labels[o]) for s, p, o in triplets(sample)] == [
        (s, p, o) for s, p, o in before if s in labels and o in labels
    ]


@pytest.mark.parametrize("steps", [[], [FLIP], [FLIP, FLIP], [dict(FLIP, direction="diagonal")], MOVING[-1:]])
@pytest.mark.parametrize("names", [("left of", "right of"), ("toTheLeftOf", "to_the_right_of")])
def test_left_is_still_left_after_any_flips(scenes, tmp_path, steps, names):
    seen = 0
    for packed in (data := dataset(with_names(scenes, tmp_path, *names), *steps), [data[i] for i in range(8)])[1]:
        centres = packed["data_samples"].gt_instances.bboxes.centers[:, 0]
        for s, p, o in triplets(packed["data_samples"]):
            if PREDICATES[p] in ("left of", "right of"):
                assert (centres[s] < centres[o]) == (PREDICATES[p] == "left of")
                seen += 1
    assert seen


@pytest.mark.parametrize("names", [("left of", "beside"), ("links von", "rechts von")])
def test_flips_are_off_while_a_direction_has_no_known_counterpart(scenes, tmp_path, names):
    folder = with_names(scenes, tmp_path, *names)
    assert not dataset(folder, FLIP)[0]["data_samples"].flip
    stated = dataset(folder, FLIP, mirrored=dict(horizontal={names[0]: names[1]}))
    assert stated[0]["data_samples"].flip
    assert [triplets(stated[i]["data_samples"]) for i in range(8)] == [
        triplets(dataset(scenes, FLIP)[i]["data_samples"]) for i in range(8)
    ]


@pytest.mark.parametrize("name", ["Mosaic", "CachedMosaic", "MixUp", "CachedMixUp", "CopyPaste"])
def test_mixing_transforms_are_refused_by_name(scenes, name):
    with pytest.raises(MMRelError, match=f"through {name}:"):
        dataset(scenes, dict(type="RandomChoice", transforms=[[dict(type=name)], [FLIP]]))


def test_a_quarter_turn_is_refused_when_predicates_have_a_direction(scenes):
    with pytest.raises(MMRelError, match="Rotate"):
        dataset(scenes, dict(type="Rotate", min_mag=90.0, max_mag=90.0))[0]


def test_a_transform_that_rewrites_labels_is_noticed(scenes):
    def relabel(results):
        return results | dict(gt_bboxes_labels=np.arange(len(results["gt_bboxes"])))

    with pytest.raises(MMRelError, match="relabelled"):
        dataset(scenes, relabel)[0]


def test_generated_scenes_have_overlaps_and_several_predicates_a_pair(scenes):
    rows = [(i, *row) for i, s in enumerate(open_folder(scenes).split("train").scenes) for row in s.relations.tolist()]
    assert {p for _, _, p, _ in rows} == set(range(len(PREDICATES)))
    assert len({(i, s, o) for i, s, _, o in rows}) < len(rows)
