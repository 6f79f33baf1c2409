"""Backbones from timm, and the classifier on top of one."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from mers_ray.common.errors import SettingError, suggest
from mers_ray.common.randomness import seeded_globals
from mers_ray.common.settings import Settings, Usage

# Finite, so that arithmetic on masked logits gives no NaN; its softmax is exactly 0 all the same.
MASKED = -1e9
LARGEST_SMALL_IMAGE = 64
VECTOR_WIDTH = 16  # floats, under AVX-512
WORDNET_ID = re.compile(r"n\d{8}")
PLAIN_RESNET = re.compile(r"resnet\d+|wide_resnet\d+_2|resnext\d+_\d+x\d+d")


class ModelSettings(Settings):
    name: str = "resnet18"
    pretrained: bool = False
    width: Annotated[int, Field(gt=0, multiple_of=2)] = 64
    stem_stride: PositiveInt | None = None

    @property
    def is_adapted(self) -> bool:
        """Only a ResNet that is trained from scratch gets another width or stem."""
        return not self.pretrained and bool(PLAIN_RESNET.fullmatch(self.name.partition(".")[0]))

    def check(self) -> None:
        check_timm_name("model.name", self.name)

    def used_settings(self, usage: Usage) -> dict[str, Any]:
        return dict(self) if self.is_adapted else {"name": self.name, "pretrained": self.pretrained}


class Backbone(nn.Module):
    """Images in [0, 1] to pooled fp32 features. Only training runs in bf16."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: ModelSettings, image_shape: tuple[int, ...], bf16: bool = False) -> None:
        super().__init__()
        self.bf16, self._is_frozen = bf16, False
        self.body = _create_body(settings, image_shape)
        _avoid_narrow_strided_convolutions(self.body)
        self.width: int = getattr(self.body, "head_hidden_size", None) or self.body.num_features
        # Constants: statistics of the data would tell the first episode about later ones.
        config = self.body.pretrained_cfg if settings.pretrained else {"mean": [0.5], "std": [0.25]}
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(config[name]).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with autocast(images, self.bf16 and self.training):
            return self.body(images).float()

    def freeze(self) -> None:
        """Its weights, and BatchNorm's statistics too."""
        self._is_frozen = True
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self._is_frozen)


class Classifier(nn.Module):
    """One head for all classes. The logits of classes that have not arrived are masked."""

    seen: Tensor

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.width, classes)
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.bool))

    def forward(self, images: Tensor) -> Tensor:
        return keep_classes(self.head(self.backbone(images)), self.seen)


def keep_classes(logits: Tensor, keep: Tensor) -> Tensor:
    return logits.masked_fill(~keep, MASKED)


def autocast(inputs: Tensor, enabled: bool) -> torch.autocast:
    # No cache of cast weights: it would outlive a virtual step or a captured graph.
    device_type = "cuda" if inputs.is_cuda else "cpu"
    return torch.autocast(device_type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def place(network: nn.Module, device: torch.device) -> None:
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _create_body(settings: ModelSettings, image_shape: tuple[int, ...]) -> Any:
    import timm

    height, width, channels = image_shape
    if not settings.is_adapted:
        config = timm.models.get_pretrained_cfg(settings.name)
        size: dict[str, Any] = {"img_size": (height, width)} if config and config.fixed_input_size else {}
        # A pretrained model gets three channels: its normalisation spreads grey over them.
        in_chans = 3 if settings.pretrained else channels
        return timm.create_model(settings.name, settings.pretrained, num_classes=0, in_chans=in_chans, **size)

    # timm narrows the stem's output only for its "deep" stem, which is replaced below.
    stages = tuple(settings.width * factor for factor in (1, 2, 4, 8))
    body = timm.create_model(
        settings.name, num_classes=0, channels=stages, stem_type="deep", stem_width=settings.width // 2
    )
    small = max(height, width) <= LARGEST_SMALL_IMAGE
    kernel, stride = (3, 1) if small else (7, 2)
    stem = nn.Conv2d(channels, settings.width, kernel, settings.stem_stride or stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
    body.conv1 = stem
    if small:
        body.maxpool = nn.Identity()
    return body


def _avoid_narrow_strided_convolutions(body: nn.Module) -> None:
    """On a CPU, oneDNN's weight gradient for a strided 1×1 convolution with few channels writes out of bounds.

    That crashes, or gives wrong gradients. Taking every second pixel first is the same computation.
    """
    for layer in body.modules():
        if not isinstance(layer, nn.Conv2d) or layer.in_channels >= VECTOR_WIDTH:
            continue
        if (layer.kernel_size, layer.stride, layer.padding) == ((1, 1), (2, 2), (0, 0)):
            layer.stride = (1, 1)
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::2, ::2])


def pretrained_head(settings: ModelSettings, names: Sequence[str]) -> dict[str, Tensor] | None:
    """The rows of timm's own classifier for these WordNet ids, if it has them all."""
    import timm

    if not settings.pretrained or not all(map(WORDNET_ID.fullmatch, names)):
        return None
    with seeded_globals(0):
        model: Any = timm.create_model(settings.name, pretrained=True)
    subset, head = timm.data.infer_imagenet_subset(model), model.get_classifier()
    rows = {name: row for row, name in enumerate(timm.data.ImageNetInfo(subset).label_names())} if subset else {}
    if not isinstance(head, nn.Linear) or head.bias is None or not rows.keys() >= set(names):
        return None
    return {key: values[[rows[name] for name in names]] for key, values in head.state_dict().items()}


def check_timm_name(key: str, name: str) -> None:
    import timm

    if ":" in name:  # `hf-hub:…` and `local-dir:…` are not in timm's list
        return
    tagged = timm.list_pretrained(f"{name.partition('.')[0]}.*") if "." in name else []
    if tagged and name not in tagged:
        raise SettingError(key, f"timm has no weights '{name}'. {suggest(name, tagged)}")
    if not timm.is_model(name):
        raise SettingError(key, f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
