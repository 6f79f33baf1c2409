"""The supervised embedding: the classifier's pooled features after the episode."""

from torch import Tensor

from mers_ray.common.registry import register
from mers_ray.embeddings.base import Embedding, EmbeddingContext


@register("model")
class ModelFeatures(Embedding):
    needs = ("classifier",)
    each_image_alone = True

    def embed(self, images: Tensor, context: EmbeddingContext) -> Tensor:
        return context.features(context.classifier.backbone, images)
