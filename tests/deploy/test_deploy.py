"""The files in deploy/, as far as they can be checked without a container engine or Kubernetes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from planray import Client
from support.nodes import Nodes
from support.servers import ServerProcess

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
COMPOSE = YAML(typ="safe").load(DEPLOY / "compose.yaml")
MANIFESTS = [each for path in sorted(DEPLOY.glob("kuberay/*.yaml")) for each in YAML(typ="safe").load_all(path)]
(CLUSTER,) = [manifest for manifest in MANIFESTS if manifest["kind"] == "RayCluster"]
(JOB,) = [manifest for manifest in MANIFESTS if manifest["kind"] == "RayJob"]
HEAD = {each["name"]: each for each in CLUSTER["spec"]["headGroupSpec"]["template"]["spec"]["containers"]}


def commands(program, command):
    """The calls of `program` in a container's command, each as the words that follow its name."""
    script = command[2] if command[:2] == ["sh", "-c"] else shlex.join(command)
    calls = [shlex.split(part) for part in re.split("&&|;", script)]
    return [words[words.index(program) + 1 :] for words in calls if program in words[:2]]


def closed(schema):
    """A CRD's schema that refuses unknown keys. Kubernetes would drop them without a word."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(member) for key, member in schema.items()}
    return {"additionalProperties": False, **schema} if schema.get("type") == "object" else schema


@pytest.fixture(scope="module")
def kinds():
    folder = Path(os.environ.get("BENCH_DATA", "/nonexistent"), "kuberay")
    if not folder.is_dir():
        pytest.skip("BENCH_DATA names no folder with KubeRay's CRDs in kuberay/")
    specs = {}
    for path in folder.glob("*.yaml"):
        crd = YAML(typ="safe").load(path)["spec"]
        (served,) = [each for each in crd["versions"] if each["name"] == "v1"]
        specs["ray.io/v1", crd["names"]["kind"]] = served["schema"]["openAPIV3Schema"]["properties"]["spec"]
    # The CRDs embed Kubernetes' own schemas of these two.
    head = specs["ray.io/v1", "RayCluster"]["properties"]["headGroupSpec"]["properties"]
    volume = head["template"]["properties"]["spec"]["properties"]["volumes"]["items"]["properties"]
    claim = volume["ephemeral"]["properties"]["volumeClaimTemplate"]
    specs["v1", "Service"] = head["headService"]["properties"]["spec"]
    specs["v1", "PersistentVolumeClaim"] = claim["properties"]["spec"]
    labels = {"type": "object", "additionalProperties": {"type": "string"}}
    selector = {"type": "object", "properties": {"matchLabels": labels}}
    specs["apps/v1", "Deployment"] = {
        "type": "object",
        "properties": {"selector": selector, "template": head["template"]},
    }
    return {kind: jsonschema.Draft7Validator(closed(spec)) for kind, spec in specs.items()}


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_a_manifest_fits_its_schema_with_no_unknown_key(kinds, manifest):
    assert manifest.keys() == {"apiVersion", "kind", "metadata", "spec"}
    kinds[manifest["apiVersion"], manifest["kind"]].validate(manifest["spec"])


def test_the_check_of_manifests_notices_a_misspelt_key(kinds):
    misspelt = json.loads(json.dumps(CLUSTER["spec"]).replace("readinessProbe", "readynessProbe"))
    with pytest.raises(jsonschema.ValidationError, match="readynessProbe"):
        kinds["ray.io/v1", "RayCluster"].validate(misspelt)


def test_the_compose_file_fits_the_compose_schema():
    schema = json.loads((files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json").read_text())
    jsonschema.validate(COMPOSE, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(json.dumps(COMPOSE).replace("stop_grace_period", "stop_grace")), schema)


def test_the_image_runs_as_a_user_and_has_the_ray_that_the_manifest_names():
    assert re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE) == ["1000"]
    assert CLUSTER["spec"]["rayVersion"] == version("ray")


def test_ray_understands_every_ray_command():
    from ray.scripts.scripts import cli

    services = [service for service in COMPOSE["services"].values() if service["image"].startswith("planray")]
    lines = [service["command"] for service in services] + [HEAD["planray"]["command"]]
    lines += [service["healthcheck"]["test"][1:] for service in services if "healthcheck" in service]
    calls = [call for line in lines for call in commands("ray", line)]
    assert {name for name, *_ in calls} == {"start", "health-check"}
    for name, *flags in calls:
        cli.commands[name].make_context(name, flags)  # This parses, and runs nothing.


@pytest.fixture
def app(tmp_path):
    """The image's working folder."""
    for source, target in re.findall(r"^COPY --chown=\S+ (\S+) (\S+)$", DOCKERFILE, re.MULTILINE):
        (path := tmp_path / "app" / target).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, path)
    return tmp_path / "app"


@pytest.fixture(scope="module")
def nodes():
    cluster = Nodes(workers=1)
    yield cluster
    cluster.close()


@pytest.fixture
def environment(nodes, home):
    return nodes.environment | {"PLANRAY_HOME": str(home), "RAY_ADDRESS": nodes.address}


SERVERS = {
    "Dockerfile": json.loads(re.search(r"^CMD (.*)$", DOCKERFILE, re.MULTILINE)[1]),
    "Compose": COMPOSE["services"]["planray"]["command"],
    "KubeRay": HEAD["planray"]["command"],
}


@pytest.mark.ray
@pytest.mark.parametrize("file", SERVERS)
async def test_the_servers_command_runs_a_plan_and_stops_cleanly(file, app, nodes, environment, tmp_path):
    (words,) = commands("planray", SERVERS[file])
    on_loopback = {"0.0.0.0": "127.0.0.1", "ray-head:6379": nodes.address, "auto": nodes.address}
    words = [*(on_loopback.get(word, word) for word in words), "--port", "0"]

    with ServerProcess(tmp_path / "log", *words, cwd=app, env=environment) as server:
        async with Client(server.url) as client:
            run = await client.submit([{"id": "packages", "tool": "list_packages"}])
            assert "planray" in (await run.result()).output["packages"]
        assert server.stop() == 0


@pytest.mark.ray
def test_the_jobs_entrypoint_runs_its_plan(app, environment, tmp_path):
    (words,) = commands("planray", shlex.split(JOB["spec"]["entrypoint"]))
    report = tmp_path / "report.md"
    command = [sys.executable, "-m", "planray", *words, "--input", f"report={report}"]
    done = subprocess.run(command, cwd=app, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "planray" in report.read_text()
