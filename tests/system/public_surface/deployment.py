"""A Pipebeat installation that is driven only through its command line, its HTTP interface and its files."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support.polling import wait_until
from tests.support.services import Services

REPOSITORY_ROOT = Path(__file__).parents[3]
TIMEOUT_SECONDS = 120
ADMIN_PASSWORD = "test-only-admin-password"


class Deployment:
    """Runs `python -m PACKAGE` from `source_directory`, with its home and its servers under `directory`."""

    def __init__(self, directory, source_directory=REPOSITORY_ROOT, package="pipebeat"):
        self.directory = directory
        self.home = directory / "home"
        self.module_directory = directory / "modules"
        self.package = package
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("PIPEBEAT_")}
        self.environment |= {
            "PIPEBEAT_HOME": str(self.home),
            "PIPEBEAT_ADMIN_PASSWORD": ADMIN_PASSWORD,
            "PYTHONPATH": os.pathsep.join([str(self.module_directory), str(source_directory)]),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(directory),
            "TZ": "UTC",
        }
        self.environment.pop("DJANGO_SETTINGS_MODULE", None)
        self.processes = {}
        self.base_url = self.token = None
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.module_directory.mkdir()
        services = self._stack.enter_context(Services(self.home))
        self.environment |= {"PIPEBEAT_DATABASE_URL": services.database_url, "PIPEBEAT_REDIS_URL": services.redis_url}
        self._client = self._stack.enter_context(httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=False))
        return self

    def __exit__(self, *exception):
        with self._stack:
            self.stop_processes(*self.processes)

    def run_python(self, *arguments, environment=None):
        return subprocess.run(
            [sys.executable, "-P", *map(str, arguments)],
            env=self.environment | (environment or {}),
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )

    def run_command(self, *arguments, check=True, environment=None):
        result = self.run_python("-m", self.package, *arguments, environment=environment)
        assert not check or result.returncode == 0, f"{arguments} exited with {result.returncode}: {result.stderr}"
        return result

    def run_json_command(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json").stdout)

    def start_process(self, command, *arguments, environment=None):
        with (self.directory / f"{command}.log").open("w") as log_file:
            self.processes[command] = subprocess.Popen(
                [sys.executable, "-P", "-m", self.package, command, *arguments],
                env=self.environment | (environment or {}),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                # A shell's background job ignores SIGINT, and its children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def stop_processes(self, *commands):
        processes = [self.processes.pop(command) for command in commands]
        for process in processes:
            process.send_signal(signal.SIGTERM)
        for process in processes:
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def read_log(self, command):
        return (self.directory / f"{command}.log").read_text(errors="replace")

    def start_web_server(self, environment=None):
        self.start_process("web", "--port", "0", environment=environment)

        def find_url():
            assert self.processes["web"].poll() is None, self.read_log("web")
            return re.search(r"(http://127\.0\.0\.1:\d+)\s", self.read_log("web"))

        self.base_url = wait_until(find_url, TIMEOUT_SECONDS)[1]

    def send_request(self, method, path, token=None, headers=None, **options):
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        return self._client.request(method, self.base_url + path, headers=authorization | (headers or {}), **options)

    def call_api(self, method, path, body=None, token=None, **options):
        """Returns the response's JSON, or its text for another content type. Fails unless the status is 2xx."""
        response = self.send_request(method, f"/api/v1{path}", token or self.token, json=body, **options)
        assert response.is_success, f"{method} {path} returned {response.status_code}: {response.text}"
        is_json = response.content and "json" in response.headers.get("Content-Type", "")
        return response.json() if is_json else response.text

    def wait_for_run(self, run_id):
        wait_until(lambda: self.call_api("GET", f"/runs/{run_id}")["finished_at"], TIMEOUT_SECONDS)
        return self.call_api("GET", f"/runs/{run_id}")

    def run_pipeline(self, pipeline, expected_status="succeeded", **body):
        run = self.wait_for_run(self.call_api("POST", f"/pipelines/{pipeline}/runs", body)["id"])
        assert run["status"] == expected_status, run
        return run

    def list_runs(self, pipeline):
        return self.call_api("GET", f"/runs?pipeline={pipeline}")["items"]

    @contextlib.contextmanager
    def open_session(self, username, password):
        """Yields an HTTP client that is signed in to the pages."""
        options = {"follow_redirects": True, "timeout": TIMEOUT_SECONDS, "trust_env": False}
        with httpx.Client(base_url=self.base_url, **options) as client:
            form = client.get("/")
            csrf_token = re.search(r'name="csrfmiddlewaretoken" value="([^"]+)"', form.text)[1]
            fields = {"username": username, "password": password, "csrfmiddlewaretoken": csrf_token}
            response = client.post(form.url, data=fields)
            assert response.url.path != form.url.path, f"{username} cannot sign in: status {response.status_code}"
            yield client


@contextlib.contextmanager
def create_deployment(**options):
    # Not pytest's tmp_path: socket paths must be short, and under root the servers run as another account.
    with tempfile.TemporaryDirectory(prefix="pipebeat-test-", dir="/tmp", ignore_cleanup_errors=True) as name:
        directory = Path(name).resolve()
        directory.chmod(0o711)
        with Deployment(directory, **options) as deployment:
            yield deployment
