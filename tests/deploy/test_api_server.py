"""The manifests, applied to a real Kubernetes API server on loopback. It runs no pods."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.postgres import free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
CRDS = Path(os.environ.get("BENCH_DATA", "/nonexistent"), "kuberay")

pytestmark = [
    pytest.mark.skipif(not CRDS.is_dir(), reason="BENCH_DATA names no folder with KubeRay's CRDs in kuberay/"),
    pytest.mark.skipif(
        not all(map(shutil.which, ["etcd", "kube-apiserver", "kubectl", "openssl"])),
        reason="Kubernetes' programs are not installed",
    ),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    subprocess.run(["openssl", "genrsa", "-out", "accounts.key"], cwd=folder, check=True)
    (folder / "tokens.csv").write_text("token,admin,1,system:masters\n")
    programs = [
        f"etcd --unsafe-no-fsync --listen-client-urls={store} --advertise-client-urls={store} "
        f"--listen-peer-urls={peers}",
        # The CRDs are large, and on a busy machine they may take longer than the usual limit on a request.
        f"kube-apiserver --request-timeout=10m --etcd-servers={store} "
        "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={port} --cert-dir=. --endpoint-reconciler-type=none --token-auth-file=tokens.csv "
        "--service-account-issuer=test --service-account-key-file=accounts.key "
        "--service-account-signing-key-file=accounts.key --service-cluster-ip-range=10.0.0.0/24",
    ]

    def kubectl(*words, text=None):
        server = [f"--server=https://127.0.0.1:{port}", "--token=token", "--insecure-skip-tls-verify"]
        options = {"input": text, "capture_output": True, "text": True, "env": os.environ | {"KUBECONFIG": os.devnull}}
        return subprocess.run(["kubectl", *server, *words], **options)

    with ExitStack() as exits:
        log = exits.enter_context((folder / "log").open("w"))
        for line in programs:
            process = exits.enter_context(subprocess.Popen(line.split(), cwd=folder, stderr=log))
            exits.callback(process.kill)
        while kubectl("get", "--raw=/readyz").returncode:
            assert process.poll() is None, (folder / "log").read_text()[-2000:]
            time.sleep(1)
        succeeded(kubectl("apply", "--server-side", "--filename", CRDS))
        succeeded(kubectl("wait", "--for=condition=established", "--timeout=300s", "crd", "--all"))
        yield kubectl


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def applied(kubectl, namespace, *source, text=None):
    succeeded(kubectl("create", "namespace", namespace))
    strictly = ["--server-side", "--validate=strict", "--warnings-as-errors"]
    return kubectl("apply", "--namespace", namespace, *strictly, *source, text=text)


@pytest.mark.parametrize(
    ("namespace", "source", "made"),
    [
        ("cluster", ["--kustomize", DEPLOY], "raycluster.ray.io/planray"),
        ("job", ["--filename", DEPLOY / "kuberay/job.yaml"], "rayjob.ray.io/planray-licences"),
        ("postgresql", ["--filename", DEPLOY / "postgresql/kubernetes.yaml"], "statefulset.apps/postgresql"),
    ],
)
def test_the_manifests_are_accepted_with_no_warning(kubectl, namespace, source, made):
    assert made in succeeded(applied(kubectl, namespace, *source))


@pytest.mark.parametrize("file", ["kuberay/cluster.yaml", "postgresql/kubernetes.yaml"])
def test_a_misspelt_key_is_refused(kubectl, file):
    text = (DEPLOY / file).read_text().replace("readinessProbe", "readynessProbe")
    done = applied(kubectl, f"misspelt-{Path(file).stem}", "--filename=-", text=text)
    assert done.returncode and "readynessProbe" in done.stderr
