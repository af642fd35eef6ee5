"""Images, by the pooled features of a pretrained timm network."""

from collections.abc import Sequence
from typing import Any

from lshknn.embedders.base import Medium, failing_as
from lshknn.extras import needs

with needs("images"):
    import timm
    import torch
    from PIL import Image, ImageOps

VIT_SIDE = 224  # DINOv2's own 518 pixels take seven times as long


class Photos:
    medium: Medium = "image"

    def __init__(self, model: str) -> None:
        with failing_as(f"the model {model!r} cannot be loaded"):
            options = {"img_size": VIT_SIDE} if "dinov2" in model else {}
            self._network = timm.create_model(model, pretrained=True, num_classes=0, **options).eval()
            self._device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
            self._network.to(self._device)
            config = timm.data.resolve_model_data_config(self._network)
            self._side = options.get("img_size", config["input_size"][-1])
            whole = {"input_size": (3, self._side, self._side), "crop_pct": 1.0}
            self._to_tensor = timm.data.create_transform(**config | whole)
            self.dim: int = self.embed([Image.new("RGB", (1, 1))], False).shape[1]

    def embed(self, inputs: Sequence[Image.Image], as_queries: bool) -> Any:
        # Padded, as the usual crop to a square would cut off the ends of a tall or a wide product.
        size = self._side, self._side
        squares = (ImageOps.pad(_not_too_thin(image), size, color="white") for image in inputs)
        with torch.inference_mode():
            return self._network(torch.stack(list(map(self._to_tensor, squares))).to(self._device)).cpu().numpy()


def _not_too_thin(image: Image.Image) -> Image.Image:
    """Its short side must not be scaled to nothing."""
    least = -(-max(image.size) // 32)
    return image.resize((max(image.width, least), max(image.height, least)))
