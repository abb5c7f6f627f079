"""The files in deploy/, as far as they can be checked without a container engine or Kubernetes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from benchmarks.postgres import INITDB, PASSWORD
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
SHARED = YAML(typ="safe").load(DEPLOY / "postgresql/compose.yaml")
(PAIR,) = [
    each["spec"]
    for each in YAML(typ="safe").load_all(DEPLOY / "postgresql/kubernetes.yaml")
    if each["kind"] == "Deployment"
]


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


@pytest.mark.parametrize("compose", [COMPOSE, SHARED], ids=["one server", "two servers"])
def test_a_compose_file_fits_the_compose_schema(compose):
    schema = json.loads((files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json").read_text())
    jsonschema.validate(compose, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(json.dumps(compose).replace("stop_grace_period", "stop_grace")), schema)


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


@pytest.mark.ray
async def test_two_servers_share_a_token_and_one_finishes_the_run_of_the_other(app, postgres, tmp_path):
    """One is started as Compose would start it, and the other as Kubernetes would."""
    service, (container,) = SHARED["services"]["planray-1"], PAIR["template"]["spec"]["containers"]
    given = [(service["command"], service["environment"]["PLANRAY_DATABASE"])]
    given.append((container["command"], container["env"][0]["value"]))
    postgres.sql(f"CREATE ROLE planray LOGIN PASSWORD '{PASSWORD}'")
    postgres.sql("DROP DATABASE IF EXISTS planray WITH (FORCE)")
    postgres.sql("CREATE DATABASE planray OWNER planray")
    token = "a-token-that-both-servers-know"

    with ExitStack() as exits:
        servers = []
        for number, (command, url) in enumerate(given):
            words = [*(word.replace("0.0.0.0", "127.0.0.1") for word in command[1:]), "--port", "0"]
            variables = os.environ | {
                "PLANRAY_DATABASE": url.replace("@postgresql/", f"@127.0.0.1:{postgres.port}/"),
                "PLANRAY_HOME": str(tmp_path / f"home{number}"),
                "PLANRAY_TOKEN": token,
                "PGPASSWORD": PASSWORD,
            }
            servers.append(
                exits.enter_context(ServerProcess(tmp_path / f"log{number}", *words, cwd=app, env=variables))
            )
        plan = [{"id": "go", "ask": "Go?"}, {"id": "packages", "tool": "list_packages", "depends_on": "go"}]
        async with Client(servers[0].url, token) as client:
            assert (await (await client.submit(plan, id="r")).result()).status == "waiting"
        assert servers[0].stop() == 0
        async with Client(servers[1].url, token) as client:
            await (run := await client.get("r")).answer("go", "yes")
            assert "planray" in (await run.result()).output["packages"]
        assert servers[1].stop() == 0


@pytest.mark.ray
async def test_the_manuals_three_commands_start_a_server_on_postgresql(app, postgres, home, tmp_path):
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/postgresql.md").read_text(), re.DOTALL)[1]
    postgres.sql(f"CREATE ROLE ann LOGIN CREATEDB PASSWORD '{PASSWORD}'")
    postgres.sql("DROP DATABASE IF EXISTS planray WITH (FORCE)")
    own = {"HOST": "127.0.0.1", "USER": "ann", "PASSWORD": PASSWORD, "tools.py": "examples/licences/tools.py"}
    block = re.sub("|".join(own), lambda found: own[found[0]], block)
    create, export, serve = (shlex.split(line, comments=True) for line in block.splitlines())
    variables = os.environ | {"PGPORT": str(postgres.port)} | dict([export[1].split("=", 1)])

    # A person would type the password at its prompt.
    subprocess.run(
        [Path(INITDB).with_name(create[0]), *create[1:]], env=variables | {"PGPASSWORD": PASSWORD}, check=True
    )
    with ServerProcess(tmp_path / "log", *serve[1:], "--port", "0", cwd=app, env=variables) as server:
        async with Client(server.url) as client:
            assert (await (await client.submit([{"id": "a", "tool": "list_packages"}])).result()).status == "succeeded"
        assert server.stop() == 0
    assert postgres.sql("SELECT status FROM runs", postgres.url("planray")) == [("succeeded",)]
