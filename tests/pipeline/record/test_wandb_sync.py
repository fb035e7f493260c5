"""The real wandb client, online, against a stand-in on loopback."""

import gzip
import json
import re
import shutil
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from overopt.pipeline.launch import job
from overopt.pipeline.record import schema, tracking

KEY = "ab12" * 10


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        answer = {}
        if self.path.endswith("file_stream"):
            chunk = request.get("files", {}).get("wandb-history.jsonl")
            for line in request.get("files", {}).get("wandb-summary.json", {}).get("content", []):
                self.server.summaries[self.path.split("/")[-2]] = json.loads(line)
            if chunk:
                history = self.server.histories[self.path.split("/")[-2]]
                history[chunk["offset"] :] = chunk["content"]
        else:
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            answer = {"data": self.data(operation, request.get("variables") or {})}
        reply = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def data(self, operation, variables):
        name = variables.get("name")
        project = {"id": "1", "name": "overopt", "entity": {"id": "1", "name": "team"}}
        if operation == "UpsertBucket":
            if variables.get("displayName"):
                self.server.names[name] = variables["displayName"]
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if operation == "RunResumeStatus" and name in self.server.names:
            history = self.server.histories[name]
            bucket = {
                "id": name, "name": name, "historyLineCount": len(history), "logLineCount": 0,
                "eventsLineCount": 0, "historyTail": json.dumps(history[-1:]), "eventsTail": "[]",
                "summaryMetrics": history[-1] if history else "{}", "config": "{}", "tags": [],
                "wandbConfig": '{"t": 1}',
            }  # fmt: skip
            return {"model": project | {"bucket": bucket}}
        if operation == "CreateArtifact":  # as if it held the table of samples already
            artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if operation == "CreateRunFiles":
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"project": None, "viewer": {"id": "1", "entity": "team", "username": "someone"}}

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        stand_in.names, stand_in.summaries, stand_in.histories = {}, {}, defaultdict(list)
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{stand_in.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        yield stand_in
        stand_in.shutdown()


@pytest.fixture
def run(smoke, tmp_path):
    """One run, in a copy of the study that wandb has never seen."""
    original = schema.run_folders(smoke.study)[0]
    return shutil.copytree(original, tmp_path / "copy" / "runs" / original.name)


def test_a_mirror_adds_only_what_wandb_lacks(server, run, smoke, command):
    reported = json.loads((smoke.study / "report/summary.json").read_text())["runs"]
    (outcome,) = (entry for entry in reported if entry["id"] == run.name)
    study, lines = run.parents[1], schema.read_metrics(run)
    for cut in (3, None, None):  # as after a kill; then twice when whole
        result = command("overopt-sync", study)
        assert result.returncode == 0, result.stderr
        ((identifier, name),) = server.names.items()
        held = [json.loads(row) for row in server.histories[identifier]]
        assert name == run.name and [row["_step"] for row in held] == list(range(len(lines)))
        assert [row.get("eval/gold") for row in held] == [line.get("eval/gold") for line in lines]
        for key in ("verdict", "onset", "best_update", "fall"):
            assert server.summaries[identifier].get(key) == outcome[key]
        server.histories[identifier] = server.histories[identifier][:cut]
    assert not any(KEY.encode() in f.read_bytes() for f in study.rglob("*") if f.is_file())


def test_samples_can_follow_curves_that_were_sent_without_them(server, run, command):
    description = schema.read_description(run)
    description["config"]["data"]["prompts"] = "mine.txt"
    schema.write_json(run / schema.RUN_FILE, description)
    for wanted in (False, True):
        result = command("overopt-sync", run.parents[1], f"tracking.samples={wanted}")
        assert result.returncode == 0, result.stderr
        assert any(run.parents[1].glob("wandb/**/samples*.json")) == wanted


def test_mirroring_offline_twice_leaves_one_run(run, command):
    for _ in range(2):
        assert command("overopt-sync", run.parents[1]).returncode == 0
    shown = json.loads(command("wandb", "leet", "runs", run.parents[1] / "wandb").stdout)
    assert [(r["name"], r["state"]) for r in shown["runs"]] == [(run.name, "finished")]


def test_an_unreachable_server_does_not_cost_the_run(server, smoke, plan, monkeypatch, capsys):
    server.shutdown()
    server.server_close()
    monkeypatch.setattr(tracking, "_SECONDS_TO_START", 2)
    planned = plan(f"output_dir={smoke.study.parent}", "study=unreachable", "tracking.mode=online")
    job.run(planned)
    assert planned.is_done() and "overopt-sync can mirror it later" in capsys.readouterr().err
