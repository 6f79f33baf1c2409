"""The exemplars of a run that has a codec: their stored bytes, and what those decode to."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mers_ray.common.state import fresh_copy
from mers_ray.data.pixels import CHUNK_IMAGES, Images, Pixels
from mers_ray.learner.codecs import Codec


class CodecError(ValueError):
    """A codec did not encode an image as bytes, or did not decode it to the right type and shape."""


class CompressedImages:
    """`files` has the stored bytes by index in the training split. An image is encoded once, from its original."""

    def __init__(self, codec: Codec, originals: Images) -> None:
        self._codec, self.originals = fresh_copy(codec), originals
        self.files: dict[int, bytes] = {}

    def sizes(self, indices: np.ndarray) -> np.ndarray:
        self._encode(indices)
        return np.array([len(self.files[index]) for index in indices.tolist()], dtype=np.int64)

    def decoded(self, indices: np.ndarray) -> np.ndarray:
        self._encode(indices)
        shape = self.originals.shape[1:]
        images = np.empty((len(indices), *shape), dtype=np.uint8)
        for row, index in enumerate(indices.tolist()):
            image = np.asarray(self._codec.decode(self.files[index], shape))
            if (image.dtype, image.shape) != (np.uint8, shape):
                problem = f"{image.dtype} of shape {image.shape}, and not uint8 of shape {shape}"
                raise CodecError(f"the codec '{self._codec.name}' decoded {problem}")
            images[row] = image
        return images

    def keep_only(self, indices: np.ndarray) -> None:
        self._encode(indices)
        self.files = {index: self.files[index] for index in indices.tolist()}

    def as_tensors(self, indices: np.ndarray) -> list[Tensor]:
        """Return the stored bytes as tensors, which a checkpoint can hold."""
        return [torch.tensor(np.frombuffer(self.files[index], np.uint8)) for index in indices.tolist()]

    def restore(self, indices: np.ndarray, files: Iterable[Tensor]) -> None:
        self.files = {index: file.numpy().tobytes() for index, file in zip(indices.tolist(), files, strict=True)}

    def _encode(self, indices: np.ndarray) -> None:
        new = np.array([index for index in dict.fromkeys(indices.tolist()) if index not in self.files], dtype=np.int64)
        for start in range(0, len(new), CHUNK_IMAGES):
            chunk = new[start : start + CHUNK_IMAGES]
            for index, image in zip(chunk.tolist(), self.originals[chunk], strict=True):
                self.files[index] = self._codec.encode(image)
                if not isinstance(self.files[index], bytes) or not self.files[index]:
                    raise CodecError(f"the codec '{self._codec.name}' has to encode an image as one or more bytes")


class AsStored:
    """The training split, in which the images that `is_stored` marks are decoded from their stored bytes."""

    def __init__(self, compressed: CompressedImages, is_stored: np.ndarray) -> None:
        self._compressed, self._is_stored = compressed, is_stored
        self.shape: tuple[int, ...] = compressed.originals.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        images, is_stored = np.empty((len(indices), *self.shape[1:]), dtype=np.uint8), self._is_stored[indices]
        images[is_stored] = self._compressed.decoded(indices[is_stored])
        images[~is_stored] = self._compressed.originals[indices[~is_stored]]
        return images


class DecodedExemplars:
    """The exemplars that an episode may replay.

    They are decoded once and stay on the device for the steps to gather.
    """

    def __init__(self, compressed: CompressedImages, indices: np.ndarray, pixels: Pixels) -> None:
        self._images = torch.from_numpy(compressed.decoded(indices)).to(pixels.device)
        self._rows = np.full(len(pixels.images), -1)
        self._rows[indices] = np.arange(len(indices))

    def rows(self, images: np.ndarray, is_decoded: np.ndarray) -> np.ndarray:
        """On the host, find each drawn image's row among the exemplars. It is −1 where the original is used."""
        return np.where(is_decoded, self._rows[images], -1)

    def put_into(self, originals: Tensor, rows: Tensor) -> Tensor:
        """On the device, replace a step's original images by their decoded exemplars, except where `rows` is −1."""
        return torch.where((rows >= 0)[:, None, None, None], self._images[rows], originals)
