"""Triton picks its interpreter when a kernel is defined, so the interpreted tests run in a process of their own."""

import os
import subprocess
import sys

import pytest
import torch

from mmrel.models.layers import RelationAttention
from mmrel.ops.box_pairs import BoxPairs
from tests import formulas
from tests.helpers import ROOT, random_boxes

triton = pytest.importorskip("triton")
from mmrel.ops import fused_attention, fused_kernels  # noqa: E402

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def check_against_the_formula(device, heads, channels, count, dtype=torch.float32, tolerance=2e-3):
    """Three sets: with all of `count - 3` keys, with five of them, and with none."""
    torch.manual_seed(0)
    module = formulas.randomised(RelationAttention(heads * 8, heads, heads * channels), std=0.1)
    feats, boxes = torch.randn(3, count, heads * 8).double().requires_grad_(), random_boxes(3, count).double()
    num_keys, leaves = [count - 3, 5, 0], [feats, *module.parameters()]
    expected = [formulas.relation(module, *one) for one in zip(feats[:2], boxes, num_keys)]
    expected = torch.stack([*expected, torch.zeros_like(expected[0])])

    keys, mask = feats[:, :-3], torch.arange(count - 3) < torch.tensor(num_keys)[:, None]
    projected = module.query(feats), module.key(keys), module.value(keys)
    actual = fused_attention.fused_relation_attention(
        *(x.unflatten(2, (heads, -1)).to(device, dtype) for x in projected),
        BoxPairs(boxes.to(device), boxes[:, :-3].to(device), mask.to(device)),
        *(parameter.to(device) for parameter in module.geometry.parameters()),
    )
    direction = torch.randn_like(expected)
    results = [
        [side, *torch.autograd.grad(side, leaves, direction)] for side in (actual.flatten(2).cpu().double(), expected)
    ]
    for ours, theirs in zip(*results):  # The key's bias has no gradient, so the error is also measured against 1.
        assert (ours - theirs).norm() < tolerance * (theirs.norm() + 1)


def test_the_interpreter_gives_the_formula_and_its_gradients():
    code = f"from {__name__} import check_against_the_formula as check; check('cpu', 5, 24, 21); check('cpu', 1, 64, 9)"
    subprocess.run([sys.executable, "-c", code], env=os.environ | dict(TRITON_INTERPRET="1"), cwd=ROOT, check=True)


@pytest.mark.parametrize("capability, dtype", [pytest.param(80, "fp32", marks=pytest.mark.slow), (90, "bf16")])
@pytest.mark.parametrize("name", ["forward_kernel", "backward_kernel"])
def test_compiles_and_fits_in_shared_memory(name, capability, dtype):
    from triton.backends.compiler import GPUTarget

    kernel = getattr(fused_kernels, name)
    types = dict.fromkeys(("query", "key", "value", "output", "grad"), f"*{dtype}") | dict(key_mask="*i8", scale="fp32")
    types |= dict.fromkeys(("n", "m", "num_heads", "depth", "width"), "i32") | dict(
        DEPTH="constexpr", WIDTH="constexpr"
    )
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, dict(DEPTH=64, WIDTH=64))
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), fused_attention.LAUNCH_OPTIONS)
    assert f"sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]
    assert compiled.metadata.shared <= 99 * 1024  # What sm_86 and sm_89 have.


@pytest.mark.gpu
@NEEDS_GPU
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 2e-3), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize("heads, channels, count", [(5, 24, 21), (16, 64, 150)])
def test_a_gpu_gives_the_formula_and_its_gradients(heads, channels, count, dtype, tolerance):
    check_against_the_formula("cuda", heads, channels, count, dtype, tolerance)


@pytest.mark.gpu
@NEEDS_GPU
@pytest.mark.parametrize("fused", [False, True])
def test_the_module_gives_on_a_gpu_what_it_gives_on_a_cpu(fused):
    module = RelationAttention(1024, 16, geometry=dict(type="SinusoidalGeometry", fused=fused))
    feats, boxes = torch.randn(300, 1024), random_boxes(300, size=800)
    expected = module(feats, boxes)
    torch.testing.assert_close(module.cuda()(feats.cuda(), boxes.cuda()).cpu(), expected, rtol=1e-3, atol=1e-3)
