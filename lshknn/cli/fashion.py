"""The demo's collection: Fashion-MNIST article photos, 28 × 28 grey pixels each, with the pixels as the vector."""

from importlib.resources import files

import numpy as np

from lshknn.database import connect

NAME = "fashion-demo"
CATEGORIES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def load(store: str) -> None:
    with (files("lshknn.cli") / "data/fashion-mnist.npz").open("rb") as file, np.load(file) as arrays:
        photos, labels = arrays["photos"], arrays["labels"]
    with connect(store) as db:
        shop = db.create(NAME, dim=photos.shape[1], metric="l2", exist_ok=True)
        if not shop.count():
            ids = [f"article-{number}" for number in range(len(photos))]
            shop.upsert(ids, photos, [{"category": CATEGORIES[label]} for label in labels])


def invitation(url: str, has_key: bool) -> str:
    key = ' -u ":$LSHKNN_API_KEY"' if has_key else ""
    return f"""
The photos are from Fashion-MNIST, © 2017 Zalando SE, under the MIT licence.
article-0 is an ankle boot. From another terminal, ask for the five most like it:

  curl{key} {url}/collections/{NAME}/search -H 'Content-Type: application/json' -d '{{"id": "article-0", "k": 5}}'

Every route is described at {url}/docs
"""
