import json
import shutil

import pytest
import torch

from mmrel.apis import test, train
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.errors import MMRelError
from tests.helpers import TINY


@pytest.fixture
def relabelled(scenes, tmp_path):
    """Classes and predicates in reverse, each after a new one."""
    data = shutil.copytree(scenes, tmp_path / "data")
    for file in data.glob("*.json"):
        content = json.loads(file.read_text())
        for table in ("categories", "rel_categories"):
            content[table] = [dict(id=99, name="new"), *content[table][::-1]]
        file.write_text(json.dumps(content))
    return data


def test_labels_carry_over_by_name_in_every_stage(drnet, relabelled, tmp_path):
    still = TINY | {"optim_wrapper.optimizer.lr": 0.0, "param_scheduler": []}
    final = train("drnet_r18_small", relabelled, tmp_path / "run", load_from=drnet / "final.pth", options=still)
    old, new = open_checkpoint(drnet / "final.pth"), open_checkpoint(final)
    classes = [*map(new.classes.index, old.classes), -1]
    predicates = [*map(new.predicates.index, old.predicates), -1]
    assert new.classes[0] == new.predicates[0] == "new" and classes == [3, 2, 1, -1]
    for name, moved in {
        "roi_head.bbox_head.fc_cls.weight": lambda x: x[classes],
        "pair_filter.from_subject.weight": lambda x: x[:, classes],
        "relation_head.w_r.weight": lambda x: x[predicates],
        "relation_head.units.w_sr": lambda x: x[:, classes][:, :, predicates],
        "relation_head.compress.0.weight": lambda x: x,
    }.items():
        assert torch.equal(moved(new.weights[name]), old.weights[name]), name


def test_the_shipped_model_can_be_fine_tuned_and_a_misfit_cannot(drnet, scenes, tmp_path):
    options = {"train_cfg.max_epochs": 1, "optim_wrapper.optimizer.lr": 0.0, "param_scheduler": []}
    final = train("drnet_boxes", scenes, tmp_path / "run", load_from="default", options=options)
    name = "relation_head.compress.0.weight"
    assert torch.equal(open_checkpoint(final).weights[name], open_checkpoint("default").weights[name])
    assert test(final)["task"] == "predcls"
    with pytest.raises(MMRelError, match="does not fit the config"):
        deeper = TINY | {"model.backbone.depth": 34}
        train("faster-rcnn_r18_small", scenes, tmp_path / "deeper", load_from=drnet / "final.pth", options=deeper)


def predicate_rows(scenes, work_dir, name_map):
    options = {"train_cfg.max_epochs": 1, "train_dataloader.sampler": dict(length=16, at_least=0), "name_map": name_map}
    options |= {"optim_wrapper.optimizer.lr": 0.0, "param_scheduler": [], "model.pair_filter": None}
    final = open_checkpoint(train("drnet_boxes", scenes, work_dir, load_from="default", options=options))
    return dict(zip(final.predicates, final.weights["relation_head.w_r.weight"]))


def test_a_name_map_carries_over_a_predicate_of_another_name(scenes, tmp_path):
    shipped = open_checkpoint("default")
    expected = shipped.weights["relation_head.w_r.weight"][shipped.predicates.index("under")]
    assert torch.equal(predicate_rows(scenes, tmp_path, {"Left_of": "under"})["left of"], expected)


@pytest.mark.parametrize(
    "name_map, message",
    [
        ({"lft of": "under"}, "the data has no class or predicate 'lft of'"),
        ({"left of": "person"}, "'person' is not among the predicates"),
        (["left of"], "as a dict"),
    ],
)
def test_a_name_map_that_would_do_nothing_is_refused(name_map, message, scenes, tmp_path):
    with pytest.raises(MMRelError, match=message):
        predicate_rows(scenes, tmp_path, name_map)
