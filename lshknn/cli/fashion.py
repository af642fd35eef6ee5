"""The demo's collection: Fashion-MNIST article photos, 28 × 28 grey pixels each, with the pixels as the vector."""

from importlib.resources import files

import numpy as np
from PIL import Image

from lshknn.database import connect
from lshknn.images import data_url

NAME = "fashion-demo"
CATEGORIES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def load(store: str) -> None:
    with (files("lshknn.cli") / "data/fashion-mnist.npz").open("rb") as file, np.load(file) as arrays:
        photos, labels = arrays["photos"], arrays["labels"]
    rng = np.random.default_rng(0)
    metadata = (
        {
            "category": CATEGORIES[label],
            "made_up_price": int(rng.integers(10, 150)),
            "made_up_stock": int(rng.integers(0, 8)),
            "picture": data_url(Image.fromarray(255 - photo.reshape(28, 28).astype(np.uint8)), "png"),
        }
        for photo, label in zip(photos, labels, strict=True)
    )
    with connect(store) as db:
        shop = db.create(NAME, dim=photos.shape[1], metric="l2", exist_ok=True)
        if not shop.count():
            shop.upsert([f"article-{number}" for number in range(len(photos))], photos, metadata)


def invitation(url: str, has_key: bool) -> str:
    key = ' -u ":$LSHKNN_API_KEY"' if has_key else ""
    return f"""
The photos are from Fashion-MNIST, © 2017 Zalando SE, under the MIT licence. Their prices and stock are made up.

  Open {url}/ and click a photo to see those most like it.

Or, from another terminal, ask for the five most like article-0, an ankle boot:

  curl{key} {url}/collections/{NAME}/search -d '{{"id": "article-0", "k": 5, "fields": ["category"]}}'

Every route is described at {url}/docs
"""
