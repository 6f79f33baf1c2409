"""These download real weights from huggingface.co."""

import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from torch.nn.functional import cosine_similarity

from mers_ray import EmbeddingContext
from mers_ray.embeddings.pretrained import DinoV2, Timm

PHOTO = load_sample_image("flower.jpg")[100:356:4, 200:456:4].copy()


def test_timm_embedding_equals_timms_own_pipeline():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})
    expected = model(transform(Image.fromarray(PHOTO))[None])
    ours = Timm(name="timm:resnet18.a1_in1k").embed(torch.from_numpy(PHOTO)[None], EmbeddingContext())
    assert cosine_similarity(ours, expected).item() == pytest.approx(1, abs=2e-3)


def test_dinov2_embedding_equals_its_publishers_pipeline():
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small", size={"shortest_edge": 224})
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    expected = model(**processor(Image.fromarray(PHOTO), return_tensors="pt")).last_hidden_state[:, 0]
    ours = DinoV2().embed(torch.from_numpy(PHOTO)[None], EmbeddingContext())
    assert cosine_similarity(ours, expected).item() == pytest.approx(1, abs=2e-3)
