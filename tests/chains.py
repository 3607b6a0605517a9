"""The kernels under test, and random models that they can run."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st
from torch import nn

from fadeline.training.engines.native.library import Kernels, installed_kernels

OTHER_BUILD = os.environ.get("FADELINE_TEST_KERNELS")
KERNELS = Kernels(Path(OTHER_BUILD), "test") if OTHER_BUILD else installed_kernels()
needs_kernels = pytest.mark.skipif(KERNELS is None, reason="the kernels are not compiled")
CHANNELS = st.sampled_from([1, 3, 6, 8, 13, 16, 17, 35])


@st.composite
def convolutions(draw, shape, taps=(1, 2, 3, 3, 5, 5, (2, 3), (5, 1))):
    """A convolution that fits this input, and the shape of its output."""
    size, outputs = draw(st.sampled_from(taps)), draw(CHANNELS)
    size = (size, size) if isinstance(size, int) else size
    padding = [max(draw(st.integers(0, 3)), (each - side + 1) // 2) for each, side in zip(size, shape[1:], strict=True)]
    sides = (side + 2 * pad - each + 1 for side, pad, each in zip(shape[1:], padding, size, strict=True))
    return nn.Conv2d(shape[0], outputs, size, padding=tuple(padding), bias=draw(st.booleans())), (outputs, *sides)


@st.composite
def strided(draw, shape, depthwise=False):
    """As `convolutions`, with any strides and dilations."""
    taps, strides, dilations = (draw(st.tuples(*[st.integers(1, most)] * 2)) for most in (4, 3, 2))
    spans = [(each - 1) * dilation + 1 for each, dilation in zip(taps, dilations, strict=True)]
    pads = [max(draw(st.integers(0, 3)), (span - side + 1) // 2) for span, side in zip(spans, shape[1:], strict=True)]
    outputs, groups = (shape[0], shape[0]) if depthwise else (draw(CHANNELS), 1)
    layer = nn.Conv2d(shape[0], outputs, taps, strides, tuple(pads), dilations, groups, draw(st.booleans()))
    return layer, tuple(layer(torch.zeros(1, *shape)).shape[1:])


class Residual(nn.Module):
    """The ways in which people write the end of a block."""

    def __init__(self, body, shortcut, way):
        super().__init__()
        self.body, self.shortcut, self.way = body, shortcut, way

    def forward(self, x):
        if self.way == "sum":
            return self.shortcut(x) + self.body(x)
        out = self.body(x)
        if self.way == "in place":
            out += self.shortcut(x)
            return out.relu_()
        skip = self.shortcut(x)
        if self.way == "gated":
            return out * out.mean((2, 3), keepdim=True).sigmoid() + skip
        return (out + skip).relu() + (out + out if self.way == "reused" else 0)


@st.composite
def residual_networks(draw):
    """A model and the shape of its input, with some parameters frozen. It has five classes."""
    shape = draw(st.tuples(st.sampled_from([1, 3]), st.integers(5, 9), st.integers(5, 9)))
    width, widths = draw(st.sampled_from([6, 8, 18])), st.sampled_from([6, 12, 16])
    layers = [nn.Conv2d(shape[0], width, 3, padding=1)]

    def norm(channels):
        return draw(
            st.sampled_from(
                [nn.GroupNorm(2, channels), nn.BatchNorm2d(channels), nn.InstanceNorm2d(channels, affine=True)]
            )
        )

    for _ in range(draw(st.integers(1, 2))):
        outputs, stride = (width, 1) if draw(st.booleans()) else (draw(widths), 2)
        between = draw(st.sampled_from([nn.ReLU(), nn.ReLU6(inplace=True), nn.PReLU()]))
        second = nn.Conv2d(outputs, outputs, 3, 1, 1, groups=draw(st.sampled_from([1, 2, outputs])))
        body = nn.Sequential(nn.Conv2d(width, outputs, 3, stride, 1), norm(outputs), between, second, norm(outputs))
        shortcut = nn.Sequential(*[nn.Conv2d(width, outputs, 1, 2), norm(outputs)] * (stride - 1))
        layers.append(Residual(body, shortcut, draw(st.sampled_from(["sum", "in place", "gated", "reused", "usual"]))))
        width = outputs
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 5))
    for tensor in list(model.parameters())[:-2]:
        tensor.requires_grad_(draw(st.integers(0, 3)) > 0)
    model[: draw(st.integers(0, 2))].requires_grad_(False)
    return model, shape


@st.composite
def chains(draw):
    """A model and the shape of its input. It has five classes."""
    first = shape = draw(st.tuples(st.sampled_from([1, 3, 7]), st.integers(4, 13), st.integers(4, 13)))
    layers = []

    def perhaps(*choices):
        layers.extend(filter(None, [draw(st.sampled_from([None, *choices]))]))

    for _ in range(draw(st.integers(0, 2))):
        convolution, shape = draw(convolutions(shape))
        layers.append(convolution)
        perhaps(nn.BatchNorm2d(shape[0], momentum=0.3), nn.BatchNorm2d(shape[0], affine=False))
        perhaps(nn.ReLU(), nn.ReLU(inplace=True), nn.Tanh())
        if min(shape[1:]) > 3 and draw(st.booleans()):
            layers.append(draw(st.sampled_from([nn.MaxPool2d(2), nn.MaxPool2d(2), nn.AvgPool2d(2)])))
            shape = shape[0], shape[1] // 2, shape[2] // 2
        perhaps(nn.Dropout(0.2), nn.Dropout2d(0.3))
    layers.append(nn.Flatten())
    features = shape[0] * shape[1] * shape[2]
    for width in draw(st.lists(st.sampled_from([7, 32, 50, 65]), max_size=2)):
        layers.append(nn.Linear(features, features := width, bias=draw(st.booleans())))
        perhaps(nn.BatchNorm1d(width, eps=0.01))
        perhaps(nn.ReLU(), nn.LeakyReLU(0.1, inplace=True))
        perhaps(nn.Dropout(0.25))
    return nn.Sequential(*layers, nn.Linear(features, 5)), first
