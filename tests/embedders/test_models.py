"""Real models, from the Hugging Face hub."""

from pathlib import Path

import pytest
from PIL import Image

import lshknn
from tests.support import Refused, command, photos

SMALL_IMAGE = "timm:resnet18.a1_in1k"
PARAPHRASES = {
    "Waterproof leather boots for hiking in the mountains": "Shoes that keep your feet dry on a steep trail",
    "A kettle that boils water in two minutes": "Quickly heats what you need for tea",
    "The parcel arrived three days late": "Delivery was delayed",
    "这件外套在冬天非常暖和": "天冷的时候穿这件衣服不会冷",
    "手机的电池很快就没电了": "这部电话续航时间太短",
    "孩子们喜欢在公园里踢足球": "小朋友爱在户外玩球",
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nearest(*query):
    return command("search", "shop", *query, "-k", 1, "--json")["hits"][0]


def test_english_and_chinese_sentences_find_their_paraphrases():
    Path("shop.txt").write_text("\n\n".join(PARAPHRASES), encoding="utf-8")
    assert "lshknn serve --embedder text" in command("import", "shop.txt")
    assert {nearest(query)["metadata"]["text"]: query for query in PARAPHRASES.values()} == PARAPHRASES
    assert nearest("a warm coat for winter")["id"] == "3"
    assert command("import", "shop.txt", "--json")["count"] == 6

    labels = "--label", "footwear", "--label", "shipping", "--label", "electronics"
    assert command("classify", "shop", "My package never came", *labels, "--json")["label"] == "shipping"
    assert [command("classify", "shop", "--id", id, *labels, "--json")["label"] for id in "04"] == [
        "footwear",
        "electronics",
    ]


@pytest.mark.parametrize("flags", [["--embedder", SMALL_IMAGE], []])
def test_a_cropped_photo_finds_its_original(flags):
    originals = photos(Path("shop/spring"))
    Path("shop/notes.txt").write_text("no photo")
    Image.new("RGB", (900, 1)).save("shop/line.png")
    assert command("import", "shop", *flags, "--json")["count"] == len(originals) + 1
    with lshknn.connect("lshknn-data") as db:
        for path in originals:
            with Image.open(path) as photo:
                crop = photo.crop(
                    [round(share * side) for share, side in zip((0.15, 0.1, 0.9, 0.8), photo.size * 2, strict=True)]
                )
            assert db["shop"].search(image=crop, k=1).ids == [f"spring/{path.name}"]
    found = nearest("--image", originals[0])
    assert found["distance"] < 1e-5
    assert found["metadata"]["folder"] == "spring"
    assert found["metadata"]["_thumbnail"].startswith("data:image/webp;base64,")


def test_a_spreadsheet_with_photos_is_compared_by_what_the_embedder_takes():
    first, second, *_ = photos(Path("in/photos"))
    rows = f"sku,title,photo\n01,Leather boots,photos/{first.name}\n02,Tea kettle,photos\\{second.name}\n"
    Path("in/shop.csv").write_text(rows + "03,Coat,photos/gone.jpg\n")
    arguments = "import", "in/shop.csv", "--text", "title", "--image", "photo"
    with pytest.raises(Refused, match=r"line 4: .*gone.jpg.*No such file"):
        command(*arguments, "--embedder", SMALL_IMAGE)
    assert nearest("--image", second)["id"] == "02"
    command("drop", "shop")
    assert "have no picture: 1." in command(*arguments, "--embedder", "text")
    assert nearest("shoes")["metadata"].keys() == {"title", "photo", "_thumbnail"}
    assert nearest("shoes")["id"] == "01"
