import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch.nn import functional as F

from mmrel.engine.configs import load_config, with_label_counts, with_options
from mmrel.models.vit_rcnn import ClassMeans, FrozenDINOv2
from mmrel.models.vit_rcnn.views import RandomViews, read_tokens
from tests.helpers import TINY_VIT, random_boxes, sample_of


def tiny_vit_rcnn(**options):
    cfg = with_options(load_config("vit-rcnn_dinov2_small"), TINY_VIT | {"model.post_processor": None} | options)
    return MODELS.build(with_label_counts(cfg.model, "abc", ""))


def test_dinov2_gives_what_transformers_does():
    transformers = pytest.importorskip("transformers", minversion="5")
    settings = transformers.Dinov2Config(hidden_size=128, num_attention_heads=2, num_hidden_layers=2, image_size=518)
    ours = FrozenDINOv2(channels=128, depth=2, out_layers=(1, 2))
    for weight in ours.parameters():
        weight.normal_(std=0.1)
    theirs = transformers.Dinov2Model.from_pretrained(None, config=settings, state_dict=ours.state_dict())
    images = torch.randn(2, 3, 42, 70)
    for level, hidden in zip(ours(images), theirs(images, output_hidden_states=True).hidden_states[1:], strict=True):
        torch.testing.assert_close(level.flatten(2).mT, hidden[:, 1:], rtol=1e-4, atol=1e-4)


@given(seed=st.integers(0, 999), width=st.integers(70, 260), height=st.integers(70, 260))
def test_a_views_pixels_tokens_and_boxes_show_the_same_place(seed, width, height):
    torch.manual_seed(seed)
    xs, ys = torch.meshgrid(torch.arange(width) + 0.5, torch.arange(height) + 0.5, indexing="xy")
    places = torch.stack([xs, ys, torch.zeros_like(xs)])  # Each pixel holds its own position.
    box = torch.tensor([20.0, 24, 50, 44])
    pixels, window, view = RandomViews((96, 64), colour=0)(places, sample_of(box))
    tokens = read_tokens(F.adaptive_avg_pool2d(places, (height // 5, width // 5)).permute(1, 2, 0), window, 64, 96)
    for x1, y1, x2, y2 in view.gt_instances.bboxes.tolist():
        if min(x1, y1) > 0 and x2 < 96 and y2 < 64:
            centre = pixels[0, :2, int((y1 + y2) / 2), int((x1 + x2) / 2)]
            assert centre.tolist() == pytest.approx([35, 34], abs=0.8)
            assert tokens[int((y1 + y2) / 2), int((x1 + x2) / 2), :2].tolist() == pytest.approx([35, 34], abs=1.5)


def test_most_views_hold_the_objects_of_a_large_image():
    views = [RandomViews((96, 96))(torch.zeros(3, 900, 900), sample_of([700, 100, 730, 140]))[2] for _ in range(50)]
    assert 35 <= sum(len(view.gt_instances) for view in views) < 50


def test_the_vit_sees_each_image_once_and_the_cache_changes_nothing(tmp_path):
    cached, calls = tiny_vit_rcnn(**{"model.token_cache": dict(folder=str(tmp_path), max_bytes=1e9)}), []
    plain = pickle.loads(pickle.dumps(cached))
    plain.base.token_cache = None
    cached.backbone.register_forward_hook(lambda *_: calls.append(1))
    inputs, samples = torch.randn(2, 3, 96, 96), [sample_of(random_boxes(3, size=90), size=side) for side in (96, 80)]

    def losses(model, seed):
        torch.manual_seed(seed)
        return model.parse_losses(model.loss(inputs, samples))[0].item()

    assert [losses(cached, 0), losses(cached, 1)] == [losses(plain, 0), losses(plain, 1)]
    assert losses(cached, 0) != losses(cached, 1) and len(calls) == 2


def test_training_and_learned_nms_see_only_some_of_the_tokens_channels_and_prediction_all():
    model, seen = tiny_vit_rcnn(**{"model.post_processor": dict(type="LearnedNMS")}), []
    model.base.neck.project.register_forward_pre_hook(lambda _, tokens: seen.append(tokens[0].abs().amax((0, 1)) > 0))
    inputs, samples = torch.randn(1, 3, 96, 96), [sample_of(random_boxes(3, size=90))]
    for _ in range(2):
        model.base.train().loss(inputs, samples)
    for _ in range(2):
        model.frozen_pass.candidates(model.eval(), inputs, samples)
    with torch.no_grad():
        model.predict(inputs, samples)

    first_view, second_view, for_nms, for_nms_again, predicting = seen
    assert all(0.2 < channels.float().mean() < 0.85 for channels in (first_view, second_view, for_nms))
    assert not torch.equal(first_view, second_view)
    assert torch.equal(for_nms, for_nms_again) and predicting.all()


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("boxes", [[], [[10, 10, 10, 10]], [[10, 10, 40, 40]] * 3])
def test_awkward_boxes_give_finite_gradients(boxes, amp, with_bfloat16):
    model = tiny_vit_rcnn(**{"model.amp": amp})
    inputs, samples = torch.randn(2, 3, 96, 96), [sample_of(boxes), sample_of([], ignored=[0, 0, 50, 50])]
    model.parse_losses(model.loss(inputs, samples))[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)
    with torch.no_grad():
        assert model.eval().predict(inputs, samples)[0].pred_instances.bboxes.dtype == torch.float32


def test_a_boxs_chance_is_the_geometric_mean_of_its_own_and_its_proposals():
    probs = torch.tensor([[0.48, 0.16, 0.0, 0.36]])
    proposal = InstanceData(bboxes=random_boxes(1), scores=torch.tensor([0.25]))
    head = tiny_vit_rcnn(**{"model.roi_head.class_means": None}).roi_head
    head._bbox_forward = lambda *_: dict(cls_score=probs.log(), bbox_pred=torch.zeros(1, 4))
    _, fused, _ = head.predict_outputs([], F.pad(proposal.bboxes, (1, 0)), [proposal], None)
    torch.testing.assert_close(fused.softmax(1), torch.tensor([[0.3, 0.1, 0.0, 0.6]]))


def test_the_second_look_starts_from_the_moved_box():
    proposal = InstanceData(bboxes=torch.tensor([[10.0, 10, 30, 30]]), scores=torch.ones(1))
    head = tiny_vit_rcnn(**{"model.roi_head.class_means": None}).roi_head
    head._bbox_forward = lambda *_: dict(cls_score=torch.zeros(1, 4), bbox_pred=torch.tensor([[1.0, 0, 0, 0]]))
    (found,) = head.predict_bbox([], [sample_of([]).metainfo], [proposal], None)
    torch.testing.assert_close(found.bboxes, torch.tensor([[14.0, 10, 34, 30]]))  # Twice a tenth of its width.


@given(seed=st.integers(0, 999), cuts=st.lists(st.integers(0, 40), max_size=4))
def test_class_means_are_lda_however_the_objects_arrive(seed, cuts):
    torch.manual_seed(seed)
    labels = torch.cat([torch.arange(3), torch.randint(3, (37,))])
    feats = torch.randn(40, 5) @ torch.randn(5, 5) + 3 * torch.randn(3, 5)[labels]
    learned = ClassMeans(5, 3)
    for rows in torch.arange(40).tensor_split(sorted(cuts)):
        learned.learn(feats[rows], labels[rows])

    feats = feats.double()
    means = torch.stack([feats[labels == label].mean(0) for label in range(3)])
    covariance = (feats - means[labels]).T.cov(correction=0)
    covariance += 0.1 * covariance.trace() / 5 * torch.eye(5)
    log_likelihoods = torch.distributions.MultivariateNormal(means, covariance).log_prob(feats[:, None])
    expected = log_likelihoods / 5 + (labels.bincount() + 1).log() / 2
    torch.testing.assert_close(learned(feats.float()).softmax(1), expected.softmax(1).float(), atol=1e-3, rtol=0)


def test_class_means_name_objects_before_any_weight_has_moved():
    head = tiny_vit_rcnn().roi_head
    labels = torch.tensor([2, 0, 1])
    boxes = torch.tensor([[0.0, 0, 32, 32], [64, 0, 96, 32], [32, 64, 64, 96]])
    token_map = 0.1 * torch.randn(2, 64, 6, 6)
    for (x1, y1, x2, y2), label in zip((boxes / 16).int().tolist(), labels):
        token_map[1, label, y1:y2, x1:x2] += 2
    maps = [torch.zeros(2, 64, side, side) for side in (12, 6, 3, 2)] + [torch.zeros(2, 256, 6, 6), token_map]
    given_boxes = [InstanceData(bboxes=boxes[:0]), InstanceData(bboxes=boxes)]
    samples = [sample_of([]), sample_of(boxes, labels)]
    head.loss(maps, given_boxes, samples)
    _, found = head.eval().predict_bbox(maps, [sample.metainfo for sample in samples], given_boxes, None)
    assert found.scores[:, :3].argmax(1).tolist() == labels.tolist()


def test_the_source_finds_what_the_detector_does():
    model, inputs = tiny_vit_rcnn().eval(), torch.randn(1, 3, 96, 96)
    with torch.no_grad():
        own = model.predict(inputs, [sample_of([], size=70)])[0].pred_instances
        model.applies_nms = True
        through_source = model.predict(inputs, [sample_of([], size=70)])[0].pred_instances
    assert len(own)
    torch.testing.assert_close(through_source.scores, own.scores)
