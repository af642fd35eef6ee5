import json
import re
import shlex

import urllib3

from tests.support import running


def test_the_demo_prints_a_request_that_finds_similar_articles(tmp_path):
    for _ in range(2):  # the second run finds the collection there
        with running("demo", cwd=tmp_path) as (url, printed):
            _, address, *_, body = shlex.split(re.search("curl .*", printed)[0])
            hits = urllib3.request("POST", address, json=json.loads(body)).json()["hits"]
            info = urllib3.request("GET", f"{url}/collections/fashion-demo").json()
        assert [hit["metadata"]["category"] for hit in hits].count("Ankle boot") >= 3
        assert (info["count"], info["model"]["calibrated"]) == (6000, True)
        assert "Zalando" in printed
