"""Text and images on the way to an embedder, with two of the user's own."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import lshknn
from lshknn import limits
from tests.embedders.conftest import bag_of_words


class Words:
    medium, dim = "text", 32

    def embed(self, inputs, as_queries):
        return [bag_of_words(text) * (1 + as_queries) for text in inputs]


class Corner:
    medium, dim = "image", 5

    def embed(self, inputs, as_queries):
        return [[*image.getpixel((0, 0)), *image.size] for image in inputs]


@pytest.fixture(params=["embedded", "cluster"])
def db(request, tmp_path):
    store = tmp_path / "store" if request.param == "embedded" else request.getfixturevalue("cluster")
    with lshknn.connect(store, embedders={"words": Words(), "corner": Corner()}) as db:
        yield db
        for name in db.names():
            db.drop(name)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def test_a_collection_remembers_its_embedder_and_takes_its_dim(db):
    db.create("shop", embedder="words", metric="l2").upsert(["a", "b"], texts=iter(["red boot", "blue clog"]))
    shop = db["shop"]
    assert (shop.info().embedder, shop.info().dim) == ("words", 32)
    assert np.array_equal(shop.get("a")[0].vector, bag_of_words("red boot"))
    assert shop.search(text="red boot")[0].distance == pytest.approx(2**0.5)  # as a query, it is twice as long
    assert shop.search(text="clog", unlike="a").ids == ["b"]
    for call, cause in [
        (lambda: db.create("other", 5, embedder="words"), "gives 32 dimensions, not 5"),
        (lambda: db.create("other"), "give dim"),
        (lambda: db.create("other", embedder="bert"), "'bert' is no embedder"),
        (lambda: db.create("plain", 2).search(text="boot"), "without an embedder"),
        (lambda: shop.search(image=b"x"), "takes text, and no image"),
        (lambda: shop.search(text="boot", id="a"), "only one of"),
        (lambda: shop.upsert(["c", "d"], texts=["boot", " "]), r"texts\[1\]: it is empty"),
        (lambda: shop.upsert(["c", "d"], texts=["boot", float("nan")]), r"texts\[1\]"),
        (lambda: shop.upsert(["c", "d"], texts=["boot"]), "expected 2"),
        (lambda: shop.upsert("c", [1] * 32, texts="boot"), "one of vectors, texts and images"),
    ]:
        with pytest.raises(lshknn.InvalidInput, match=cause):
            call()
    assert shop.count() == 2


def test_images_arrive_upright_in_rgb_and_on_white(db, tmp_path):
    (turned := Image.Exif())[0x112] = 6
    (path := tmp_path / "red.png").write_bytes(saved(red := Image.new("RGB", (4, 2), "red")))
    cases = [
        (path, [255, 0, 0, 4, 2]),
        (str(path), [255, 0, 0, 4, 2]),
        (red, [255, 0, 0, 4, 2]),
        (saved(red, exif=turned), [255, 0, 0, 2, 4]),
        (Image.open(io.BytesIO(saved(red, exif=turned))), [255, 0, 0, 2, 4]),
        (saved(Image.new("RGBA", (4, 2), (0, 0, 0, 0))), [255, 255, 255, 4, 2]),
        (saved(Image.new("P", (4, 2)), "GIF", transparency=0), [255, 255, 255, 4, 2]),
        (saved(Image.new("I;16", (4, 2), 0x8000)), [128, 128, 128, 4, 2]),
        (saved(red.convert("CMYK"), "TIFF"), [255, 0, 0, 4, 2]),
        (saved(Image.new("L", (4096, 2048)), "JPEG"), [0, 0, 0, 1024, 512]),
    ]
    shop = db.create("shop", embedder="corner", metric="l2")
    assert shop.embed(images=[image for image, _ in cases]).tolist() == [vector for _, vector in cases]
    shop.upsert("red", images=path)
    assert shop.search(image=red)[0].distance == shop.search_many([{"image": str(path)}])[0][0].distance == 0


def test_a_bad_image_is_refused_by_name(db, tmp_path, monkeypatch):
    shop, good = db.create("shop", embedder="corner"), saved(Image.effect_noise((50, 50), 9))
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 5000)
    for bad, cause in [
        (tmp_path / "gone.jpg", "gone.jpg.*No such file"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "is none of JPEG"),
        (good[:200], "truncated"),
        (saved(Image.new("L", (99, 99))), "more than 5,000 pixels"),
    ]:
        with pytest.raises(lshknn.InvalidInput, match=f"the image of item 'b'.*{cause}"):
            shop.upsert(["a", "b"], images=[good, bad])
    assert shop.count() == 0


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("sentence_transformers", "db.create('a', embedder='text')", "text"),
        ("timm", "db.create('a', embedder='image')", "images"),
        ("openai", "db.create('a', embedder='openai:bag')", "openai"),
        ("matplotlib", "db.create('a', 1).evaluate(plot='a.png')", "plot"),
        ("langchain_core", "import lshknn.langchain", "langchain"),
    ],
)
def test_a_missing_extra_gives_the_install_command(tmp_path, module, use, extra):
    program = f"import sys, lshknn; sys.modules[{module!r}] = None; db = lshknn.connect('.'); {use}"
    complaint = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True).stderr
    assert complaint.endswith(f"pip install 'lshknn[{extra}]'\n")
