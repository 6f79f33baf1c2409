"""Small trees of image files in real layouts. Each image's brightness is a number by which a test knows it."""

import io

from PIL import Image

from mers_ray.data.cache import open_decoded


def encoded(number, size=(8, 8)):
    Image.new("L", size, number).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_tree(root, files):
    """`files` has a brightness for each image's path, and text for each other file's."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else encoded(content))
    return root


def contents(dataset):
    """For each class in its order, its training images and its test images."""
    decoded = open_decoded(dataset)

    def numbers(split, label):
        return split.images[split.labels == label][:, 0, 0, 0].tolist()

    classes = enumerate(decoded.class_names)
    return [(name, numbers(decoded.train, label), numbers(decoded.test, label)) for label, name in classes]
