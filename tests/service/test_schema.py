"""Schemathesis, over whatever the OpenAPI schema lists. LSHKNN_TEST_EXAMPLES=60 makes this its long form."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.service.served import serve

EXAMPLES = os.environ.get("LSHKNN_TEST_EXAMPLES")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance"
)


@pytest.mark.parametrize("engine", ["embedded", "cluster"] if EXAMPLES else ["embedded"])
def test_no_request_gets_a_server_error_or_a_reply_outside_the_schema(engine, tmp_path, request):
    store = tmp_path / "store"
    if engine == "cluster":
        store = f"opensearch+{request.getfixturevalue('server')}?prefix=test_{uuid.uuid4().hex[:8]}"
    with serve(store, "--no-maintenance") as served:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{served.url}/openapi.json"]
        command += ["--checks", CHECKS, "--seed", "1", "--generation-database", "none", "--request-timeout", "120"]
        command += ["--max-examples", EXAMPLES or "15", "--phases", "coverage,fuzzing" if EXAMPLES else "fuzzing"]
        command += ["--suppress-health-check", "all", "--warnings", "off", "--no-shrink"]
        paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
        environment = os.environ | {"SCHEMATHESIS_HOOKS": "tests.service.steering", "PYTHONPATH": paths}
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
        print(result.stdout, result.stderr)
        for name in served.call("GET", "/aliases").json()["aliases"]:
            served.call("DELETE", f"/aliases/{name}")
        for name in served.call("GET", "/collections").json()["names"]:
            served.call("DELETE", f"/collections/{name}")
        assert result.returncode == 0
        served_well = {s.labels["operation"] for s in served.samples() if s.labels.get("status") == "200"}
        print(sorted(served_well))
        assert served_well >= {"Search", "SearchBatch", "Get", "Scan", "Update", "Evaluate", "AknnSearch"}
