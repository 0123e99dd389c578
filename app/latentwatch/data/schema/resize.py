"""Scale an image to a monitor's shape. This module is separate because few monitors need Pillow."""

import numpy as np
from PIL import Image


def to_shape(image: Image.Image | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the image as uint8 pixels of shape (H, W) or (H, W, 3)."""
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if image.mode.startswith("I"):  # `convert` would clip these 16-bit values.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB" if len(shape) == 3 else "L").resize((shape[1], shape[0])))
