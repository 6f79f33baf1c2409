"""Frozen pretrained networks, each at its own input size and normalisation."""

from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from mers_ray.common.errors import SettingError, one_line
from mers_ray.common.registry import register
from mers_ray.embeddings.base import Embedding, EmbeddingContext
from mers_ray.training.networks import check_timm_name

DINOV2_PATCH_SIZE = 14
IMAGES_AT_ONCE = 32  # they grow to the network's size, so the usual batch of small images would not fit


class Preprocess(nn.Module):
    def __init__(self, size: tuple[int, ...], mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.size = size
        self.mean, self.std = (nn.Buffer(torch.tensor(values).view(-1, 1, 1)) for values in (mean, std))

    def forward(self, images: Tensor) -> Tensor:
        resized = interpolate(images, self.size, mode="bicubic", antialias=True).clamp(0, 1)
        return (resized - self.mean) / self.std


class Pretrained(Embedding):
    each_image_alone = True

    image_size: PositiveInt | None = None  # smaller than the network's own is faster

    def network(self) -> nn.Module:
        """From images in [0, 1] to vectors."""
        raise NotImplementedError

    def prepare(self) -> None:
        try:
            self.network()
        except SettingError:
            raise
        except Exception as error:
            raise SettingError(
                "embeddings", f"could not load the weights of {self.name} ({one_line(error)[:300]})."
            ) from error

    def embed(self, images: Tensor, context: EmbeddingContext) -> Tensor:
        return context.features(self.network().to(images.device), images, IMAGES_AT_ONCE)


@register("timm")
class Timm(Pretrained):
    takes_argument: ClassVar[bool] = True

    @property
    def model_name(self) -> str:
        return self.name.partition(":")[2]

    def check(self) -> None:
        check_timm_name("embeddings", self.model_name)

    def network(self) -> nn.Module:
        import timm

        name = self.model_name
        known = timm.models.get_pretrained_cfg(name)
        size = {"img_size": self.image_size} if self.image_size and known and known.fixed_input_size else {}
        model = timm.create_model(name, pretrained=True, num_classes=0, **size)  # type: ignore[arg-type]
        config = timm.data.resolve_model_data_config(model)
        sides = (self.image_size,) * 2 if self.image_size else config["input_size"][1:]
        return nn.Sequential(Preprocess(sides, config["mean"], config["std"]), model)


@register("dinov2")
class DinoV2(Pretrained):
    """Oquab et al. (2023). The embedding is the class token."""

    size: Literal["small", "base", "large", "giant"] = "small"

    def network(self) -> nn.Module:
        from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        from transformers import Dinov2Model

        model = Dinov2Model.from_pretrained(f"facebook/dinov2-{self.size}", use_safetensors=True)
        preprocess = Preprocess((self.image_size or 224,) * 2, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        return nn.Sequential(preprocess, model, ClassToken())


class ClassToken(nn.Module):
    def forward(self, outputs: dict[str, Tensor]) -> Tensor:
        return outputs["pooler_output"]
