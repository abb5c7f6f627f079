"""The dashboards and alerts against a real Prometheus, which scrapes a workload on Ray. The model is scripted."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
import psycopg
import pytest
from ruamel.yaml import YAML

import planray
from planray import tool
from support.model_server import ModelServer
from support.scraping import DEPLOY, TOOLS, scrape, step
from support.servers import PEOPLE, ServerProcess, serving, token_of
from support.shop import patch, until
from support.spending import A_DOLLAR, budget_wait, tasks, tenants

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="Prometheus is not installed"
)

DASHBOARDS = DEPLOY / "grafana" / "dashboards"
BROKEN = step("broken", args={"why": "design"})


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    def __init__(self, http):
        self._http = http

    async def values(self, query, **window):
        """Every value that the query gives, now or over a window, less NaN."""
        answer = await self._http.get("query_range" if window else "query", params={"query": query, **window})
        series = answer.raise_for_status().json()["data"]["result"]
        points = [point for one in series for point in one.get("values") or [one["value"]]]
        return [float(value) for _, value in points if value != "NaN"]

    async def peaks(self, dashboards, since):
        """By title, the highest value of each panel's first query. Every query must have data."""
        window, peaks = {"start": since, "end": time.time() + 1, "step": 0.1}, {}
        for name in dashboards:
            for panel in json.loads((DASHBOARDS / f"{name}.json").read_text())["panels"]:
                queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for target in panel["targets"]]
                values = [await self.values(query, **window) for query in queries]
                assert all(values) and max(values[0]) > 0 and "vector(" not in str(queries), panel["title"]
                peaks[panel["title"]] = max(values[0])
        return peaks

    async def scraped(self, targets=1):
        """Wait for scrapes that began after this call."""
        since = time.time()
        async with asyncio.timeout(60):
            while True:
                with suppress(httpx.HTTPError):
                    if len(await self.values(f"timestamp(planray_runs_created_total) > {since}")) >= targets:
                        return
                await asyncio.sleep(0.1)


@asynccontextmanager
async def prometheus(folder, *targets, interval="500ms", **scraping):
    config = YAML(typ="safe").load(DEPLOY / "prometheus" / "prometheus.yml")
    config["global"]["scrape_interval"] = interval
    config["scrape_configs"][0] |= {"static_configs": [{"targets": targets}], **scraping}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (folder / "prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=samples", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags, "--log.level=warn"], cwd=folder) as process:
        try:
            async with httpx.AsyncClient(base_url=f"http://{address}/api/v1/", trust_env=False, timeout=60) as http:
                yield Prometheus(http)
        finally:
            process.kill()


def planner(request):
    if "Do the impossible" in request.text:
        return {"kind": "impossible", "text": "It cannot be done"}
    if request.replanning:
        return patch(step("flaky"), drop=["broken"])
    return [BROKEN] if "no_such_tool" in request.text else [step("no_such_tool")]


async def workload(runtime, server, folder):
    """Some of everything, with a scrape while runs are queued and waiting, and a write is in doubt."""
    folder.mkdir()
    gate, never = folder / "gate", folder / "never"
    undone = [step("book"), BROKEN | {"depends_on": ["book"], "on_failure": "compensate"}]
    runs = [
        await runtime.submit([step("wire", args={"gate": str(never)})]),
        await runtime.submit([step("pay", args={"amount": 5})]),
        await runtime.submit([step("hold", args={"gate": str(gate)}, for_each="${range(6)}")]),
        await runtime.submit(undone),
        await runtime.submit(goal="Mend it"),
        await runtime.submit(goal="Do the impossible"),
    ]
    wiring, paying, _, *others = runs
    await until(Path(f"{never}.reached").exists)
    (executor,) = (member for member in runtime._host.members() if member.pool == "bank")
    await runtime._host.kill(executor.address)
    for run in (wiring, paying, *others):
        await run.result()
    await server.scraped()
    gate.touch()
    await wiring.resolve("wire", applied=True)
    await paying.approve("pay")
    statuses = [(await run.result()).status for run in runs]
    assert statuses == ["succeeded", "succeeded", "succeeded", "failed", "succeeded", "failed"]
    await server.scraped()
    return runs


@needs_prometheus
@pytest.mark.ray
async def test_every_panel_has_data_and_the_totals_are_the_journals(ray_address, tmp_path):
    with ModelServer(planner) as model:
        prices = {"input_price": 3, "output_price": 15}
        config = model.config(prices, retry={"backoff": 0}, planning={"memory": False})
        async with (
            planray.Runtime(TOOLS, address=ray_address, config=config, metrics_port=0) as runtime,
            prometheus(tmp_path, httpx.URL(runtime.metrics_url).netloc.decode()) as server,
        ):
            began = time.time()
            await runtime.scale("bank", 1)
            await server.scraped()
            # Twice, because a series that first appears with a count has no rate until it grows.
            runs = [run for round in "ab" for run in await workload(runtime, server, tmp_path / round)]

            assert len(await server.peaks(["overview", "planning", "executors"], began)) > 30

            events = [event for run in runs async for event in run.events(follow=False)]
            kinds = Counter(event.type for event in events)
            usages = [(await run.status()).usage for run in runs]
            finished = [event for event in events if event.type == "step_finished" and "/plan" not in event.step]
            expected = {
                "runs": len(runs),
                'runs_ended_total{phase="planning"}': 2,
                'runs_ended_total{phase="execution"}': 2,
                "steps_total": len(finished),
                'steps_total{status="failed"}': sum(event.status == "failed" for event in finished),
                "attempts_total": sum(usage.tool_calls for usage in usages),
                'attempts_total{outcome="lost"}': 2,
                "queue_wait_seconds_count": kinds["attempt_started"],
                "model_calls_total": sum(usage.model_calls for usage in usages),
                "model_tokens_total": sum(usage.tokens for usage in usages),
                "model_cost_dollars_total": sum(usage.cost for usage in usages),
                "plans_rejected_total": kinds["plan_rejected"],
                "replans_total": 2,
                "wait_duration_seconds_count": kinds["wait_closed"],
                "effects_total": kinds["effect_changed"],
                'actor_restarts_total{role="executor"}': 2,
            }
            assert all(expected.values())
            totals = {name: (await server.values(f"sum(planray_{name})"))[0] for name in expected}
            assert totals == pytest.approx(expected)

            promtool("check", "metrics", text=(await scrape(runtime.metrics_url)).text)


@tool(effect="read", name="look")
async def look_as_it_was() -> None:
    pass


async def strand_a_run(client, **config):
    """Only a server that then stops has its tool."""
    async with serving(tools=[look_as_it_was], **config) as old:
        steps = [{"id": "go", "wait_for": "go"}, step("look", depends_on="go")]
        await (await old.client().submit(steps, id="stranded")).result()
    await (await client.get("stranded")).signal("go")


@needs_prometheus
async def test_the_panels_and_alerts_of_a_fleet_show_a_bad_day(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", url := postgres.new_database())
    till = Path(__file__).parents[1] / "api" / "server" / "late_till.py"
    (tmp_path / "planray.toml").write_text('server.lease = "5s"')
    with ModelServer(lambda request: "done", usage=False) as model:
        config = model.config(A_DOLLAR, tenants=tenants(2))
        people, token = PEOPLE | {"prometheus": {"may": "monitor"}}, {"credentials": token_of("prometheus")}
        async with (
            serving(people, tools=[till], **config) as one,
            serving(people, tools=[till], **config) as two,
            prometheus(
                tmp_path,
                *(httpx.URL(each.url).netloc.decode() for each in (one, two)),
                interval="2s",
                authorization=token,
            ) as server,
        ):
            began = time.time()
            await server.scraped(2)
            words = "serve", "--port", 0, "--in-process", "--tools", till
            doomed = ServerProcess(tmp_path / "log", *words, cwd=tmp_path)
            await asyncio.to_thread(doomed.__enter__)
            with doomed:
                async with planray.Client(doomed.url) as client:
                    await client.submit([step("pay", args={"folder": str(tmp_path), "hold": "after"})], id="paying")
                await until((tmp_path / "held").exists)
            for each in (one, two):
                await (await each.client().submit([{"id": "a", "output": 1}])).result()
            assert (await (await one.client().get("paying")).result()).status == "succeeded"
            await budget_wait(await two.client("ann").submit(tasks(3)))
            await strand_a_run(one.client())
            with psycopg.connect(url) as database:
                database.execute("UPDATE runs SET quarantine = 'by hand', status = 'running' WHERE id = 'paying'")
            while not (await one.client().servers()).stranded:
                await asyncio.sleep(0.05)
            await server.scraped(2)

            peaks = await server.peaks(["fleet"], began)
            for title in ("Servers lost in the last hour", "Runs that no server can take", "Quarantined runs"):
                assert peaks[title] == 1, "both servers report it, and it is counted once"
            assert (peaks["Tenants' spend in this period"], peaks["Share of the budget"]) == (2, 1)
            assert await server.values("sum(max_over_time(planray_takeovers_total[1h]))") == [1]
            (group,) = YAML(typ="safe").load(DEPLOY / "prometheus" / "alerts.yml")["groups"]
            rules = {rule["alert"][7:]: rule["expr"] for rule in group["rules"]}
            expected = [
                "LeaseLost",
                "TakeoverLoop",
                "StrandedRun",
                "QuarantinedRun",
                "BudgetNearlySpent",
                "RunsWaitForBudget",
            ]
            for name in expected:
                # On a busy machine the last scrape may have timed out, which leaves a rule with nothing to go by.
                async with asyncio.timeout(60):
                    while not (met := await server.values(rules[name])):
                        await asyncio.sleep(0.1)
                assert len(met) == 1, name
            text = (await one.http("prometheus").get("/metrics")).text
    promtool("check", "metrics", text=text)
    for name in re.findall(r"planray_\w+", (DEPLOY / "prometheus" / "alerts.yml").read_text()):
        assert re.search(rf"^{name}\b", text, re.MULTILINE), name


@pytest.mark.slow
@needs_prometheus
def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts.yml"))


def test_the_dashboards_are_what_their_script_writes(tmp_path):
    subprocess.run([sys.executable, DEPLOY / "grafana" / "generate.py", tmp_path], check=True)
    written, kept = ({path.name: path.read_text() for path in place.glob("*.json")} for place in (tmp_path, DASHBOARDS))
    assert written == kept and len(kept) == 4


def test_compose_and_kubernetes_mount_every_file_in_the_same_place():
    yaml = YAML(typ="safe", pure=True)
    services = yaml.load(DEPLOY / "compose.yaml")["services"]
    maps = {entry["name"]: entry["files"] for entry in yaml.load(DEPLOY / "kustomization.yaml")["configMapGenerator"]}
    deployments = [one for one in yaml.load_all(DEPLOY / "kuberay" / "monitoring.yaml") if one["kind"] == "Deployment"]
    assert len(deployments) == 2
    for deployment in deployments:
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        service = services[container["name"]]
        mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
        in_pod = {
            mounts[volume["name"]] / Path(file).name: DEPLOY / file
            for volume in pod["volumes"]
            if "configMap" in volume
            for file in maps[volume["configMap"]["name"]]
        }
        folders = [volume.split(":")[:2] for volume in service["volumes"] if volume.startswith("./")]
        in_compose = {
            inside / file.relative_to(DEPLOY / outside): file
            for outside, inside in folders
            for file in (DEPLOY / outside).rglob("*.*")
        }
        assert in_pod == in_compose != {} and container["image"] == service["image"]
