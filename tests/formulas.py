"""The papers' formulas, written out one term at a time. Call them with float64."""

import math

import torch


def embedding(a, b):
    """E_ij for the query's box a and the key's box b."""
    (wa, ha), (wb, hb) = ((box[2] - box[0] + 1, box[3] - box[1] + 1) for box in (a, b))
    dx, dy = abs((a[0] + a[2]) / 2 - (b[0] + b[2]) / 2), abs((a[1] + a[3]) / 2 - (b[1] + b[3]) / 2)
    channels = []
    for ratio in (max(dx / wa, 1e-3), max(dy / ha, 1e-3), wa / wb, ha / hb):
        angles = [100 * math.log(ratio) / 1000 ** (k / 8) for k in range(8)]
        channels += [math.sin(angle) for angle in angles] + [math.cos(angle) for angle in angles]
    return channels


def relation(module, feats, boxes, num_keys=None):
    """R(f), head by head. The first `num_keys` objects are the keys."""
    keys = feats[:num_keys]
    pairs = [[embedding(a, b) for b in boxes[:num_keys].tolist()] for a in boxes.tolist()]
    pairs = torch.tensor(pairs, dtype=torch.float64)
    q, k, v = (
        (x @ layer.weight.T + layer.bias).chunk(module.num_heads, dim=1)
        for x, layer in ((feats, module.query), (keys, module.key), (keys, module.value))
    )
    heads = []
    for h in range(module.num_heads):
        g = (pairs @ module.geometry.weight[h] + module.geometry.bias[h]).clamp(min=1e-6)
        heads.append((g.log() + q[h] @ k[h].T / math.sqrt(q[h].shape[1])).softmax(dim=1) @ v[h])
    return torch.cat(heads, dim=1)


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def overlaps(a, b):
    """What `OverlapGeometry` sees of the query's box a and the key's box b."""
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    shared = iou(a, b) * sum(areas) / (1 + iou(a, b))
    sides = [2 * (b[i] - a[i]) / (a[i % 2 + 2] - a[i % 2]) for i in range(4)]
    return [iou(a, b), shared / areas[0], shared / areas[1], *(side / (1 + abs(side)) for side in sides)]


def duplicate_scores(module, feats, boxes):
    """s1 [K, T] for one class's candidates, best first."""
    angles = [[rank / 1000 ** (k / 512) for k in range(512)] for rank in range(len(feats))]
    angles = torch.tensor(angles, dtype=torch.float64)
    e = feats @ module.appearance.weight.T + module.appearance.bias
    e = e + torch.cat([angles.sin(), angles.cos()], dim=1) @ module.rank.weight.T + module.rank.bias
    return (
        (e + relation(module.relation, e, boxes)).relu() @ module.classifier.weight.T + module.classifier.bias
    ).sigmoid()


def duplicate_targets(boxes, truths, threshold):
    """For one class's candidates, best first."""
    taken, targets = set(), []
    for box in boxes:
        overlaps = [iou(box, truth) for truth in truths]
        owner = overlaps.index(max(overlaps)) if overlaps and max(overlaps) > threshold else None
        targets.append(owner is not None and owner not in taken)
        taken.add(owner)
    return targets


def assert_same_with_gradients(actual, expected, inputs, **tolerance):
    tolerance = tolerance or dict(rtol=1e-7, atol=1e-8)
    torch.testing.assert_close(actual, expected, **tolerance)
    direction, inputs = torch.randn_like(expected), list(inputs)
    gradients = [torch.autograd.grad(side, inputs, direction, retain_graph=True) for side in (actual, expected)]
    torch.testing.assert_close(*gradients, **tolerance)
    assert any(gradient.abs().max() > 0 for gradient in gradients[1])


def randomised(module, std=0.2):
    """In float64, with weights large enough that every term matters."""
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=std)
    return module
