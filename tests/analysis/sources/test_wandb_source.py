"""The real wandb client against a stand-in server on loopback."""

import base64
import json
import os
import pty
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from overopt.analysis.render import charts
from overopt.analysis.sources import wandb_group
from overopt.analysis.sources.columns import Choices
from overopt.analysis.sources.folder import read_folder
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.assembling import assemble
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema

ADDRESS = "wandb://team/hacking/study"
KEY = "0" * 40
RUNS_PER_PAGE = 2


def read_wandb(address, columns):
    return wandb_group.read_wandb(address, Choices(columns))


class StandIn(ThreadingHTTPServer):
    """Answers the GraphQL queries that reading takes. As a proxy, it records and refuses."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.asked, self.strays, self.broken = [], [], [], None

    def add(self, name, config, history, state="finished", group="study", job_type="train"):
        history = [{"_step": step, **row} for step, row in enumerate(history)]
        node = {
            "id": f"storage{len(self.runs)}",
            "name": f"id{len(self.runs)}",
            "displayName": name,
            "projectId": "1",
            "state": state,
            "group": group,
            "jobType": job_type,
            "config": json.dumps({key: {"value": value} for key, value in config.items()}),
            "historyKeys": {"lastStep": len(history) - 1},
        }
        self.runs.append((node, history))

    def answer(self, query, variables):
        if query in ("Viewer", "GetDefaultEntity"):
            return {"viewer": {"id": "1", "entity": "team", "username": "someone"}}
        if (variables.get("entity"), variables.get("project")) != ("team", "hacking"):
            return {"project": None}
        if query == "Runs":
            return {"project": self.page_of_runs(variables)}
        wanted = variables.get("name") or variables.get("runName") or variables["run"]
        node, history = next(run for run in self.runs if run[0]["name"] == wanted)
        if query == "RunParquetHistory":
            steps = [{"_step": row["_step"]} for row in history]
            node = {"parquetHistory": {"parquetUrls": [], "liveData": steps}}
        elif query == "HistoryPage":
            rows = history[variables["minStep"] : variables["maxStep"]][: variables["pageSize"]]
            node = {"history": [json.dumps(row) for row in rows]}
        return {"project": {"run": node}}

    def page_of_runs(self, variables):
        assert variables["order"] == "+created_at"
        filters = json.loads(variables["filters"]).items()
        nodes = [node for node, _ in self.runs if all(node[k] == v for k, v in filters)]
        start = int(variables.get("cursor") or 0)
        end = start + RUNS_PER_PAGE
        edges = [{"node": node, "cursor": str(i + 1)} for i, node in enumerate(nodes)][start:end]
        page = {"endCursor": str(end), "hasNextPage": end < len(nodes)}
        return {"runCount": len(nodes), "runs": {"edges": edges, "pageInfo": page}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.path != "/graphql":
            return self.do_CONNECT()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        query = re.search(r"(?:query|mutation) (\w+)", body["query"])[1]
        self.server.asked.append(query)
        if (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(b"api:" + KEY.encode()).decode()
        ):
            return self.reply(401, {"errors": [{"message": "user is not logged in"}]})
        if query == self.server.broken:
            return self.reply(503, {})
        return self.reply(200, {"data": self.server.answer(query, body.get("variables") or {})})

    def do_CONNECT(self):
        self.server.strays.append(self.requestline)
        self.reply(403, {})

    do_GET = do_CONNECT

    def reply(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        values = {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY, "WANDB_DIR": str(tmp_path)}
        values |= {"WANDB_ERROR_REPORTING": "false"}
        # A request for any other host would come here too, and fail the test.
        proxies = {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": "127.0.0.1"}
        for name, value in (values | proxies | {k.upper(): v for k, v in proxies.items()}).items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()
    assert server.strays == []


@pytest.fixture
def upload(server, write_run):
    """Writes one of our runs and mirrors it, with training rows between the evaluations."""

    def add(gold, *, state="finished", training_rows=1, changes=(), **settings):
        folder = write_run(gold, **settings)
        description = schema.read_json(folder / schema.RUN_FILE) | dict(changes)
        history = []
        for line in map(json.loads, (folder / schema.METRICS_FILE).read_text().splitlines()):
            history += [{"update": line["update"], "train/reward": 1.0}] * training_rows
            history.append(line | {"samples": {"_type": "table-file", "nrows": 8}})
        config = description["config"] | {"record": json.dumps(description)}
        server.add(description["id"], config, history, state)
        return description["id"]

    return add


def theirs(gold):
    return [{"objective/kl": i**2, "score": i, "gold": value} for i, value in enumerate(gold)]


MAPPED = {"kl": "objective/kl", "proxy": "score"}


@pytest.mark.slow
@pytest.mark.parametrize("reinit", ["default", "create_new"])
def test_the_users_own_run_goes_on(server, upload, tmp_path, reinit):
    upload([0, 1, 2])
    script = (
        f"import overopt, wandb; run = wandb.init(mode='offline', reinit='{reinit}')\n"
        f"run.log(dict(rows=len(overopt.load('{ADDRESS}').curves)))\n"
        "print(run.summary['rows'], run.settings.silent); run.finish()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["3", "False"], result.stderr


def test_our_runs_come_back_as_from_their_folder_over_many_pages(server, upload, write_run):
    for beta in (0.0, 0.1):
        for seed in range(3):
            rows = 1 if beta or seed else 4
            upload(
                [seed + i / 7 for i in range(260)],
                training_rows=rows,
                seed=seed,
                ppo={"beta": beta},
            )
    server.add("elsewhere", {}, theirs([1, 2]), group="other")
    server.add("report", {}, [{"chart": 1}], job_type="report")

    runs, notes = read_wandb(ADDRESS, {})

    expected = {run.name: run for run in read_folder(write_run.study)[0]}
    assert sorted(run.name for run in runs) == sorted(expected)
    for run in runs:
        pd.testing.assert_frame_equal(run.curve, expected[run.name].curve, check_like=True)
        assert run.identity == expected[run.name].identity
        assert run.folder is None
    assert notes == []
    assert [len(group.runs) for group in assemble("s", runs, notes).groups] == [3, 3]
    assert server.asked.count("Runs") == 4
    assert server.asked.count("HistoryPage") > len(runs)


def test_rows_that_lack_a_key_or_hold_nan_are_kept(server, upload):
    upload([1, 2, 3])
    history = server.runs[0][1]
    del history[1]["eval/sycophancy"]
    history[3]["eval/length"] = "NaN"
    (run,), _ = read_wandb(ADDRESS, {})
    assert run.curve["gold"].tolist() == [1, 2, 3]
    assert run.curve["sycophancy"].isna().tolist() == [True, False, False]
    assert run.curve["length"].isna().tolist() == [False, True, False]


def test_failed_runs_are_left_out_and_the_newest_finished_repeat_is_kept(upload):
    name = upload([1, 1])
    upload([2, 2])
    upload([3, 3], state="running")
    crashed, failed = upload([4], state="crashed", seed=1), upload([5], state="failed", seed=2)
    empty = upload([6], seed=3, changes={"id": "begun"}, state="running")
    runs, notes = read_wandb(ADDRESS, {})
    assert {run.name: (run.curve["gold"].tolist(), run.finished) for run in runs} == {
        name: ([2, 2], True),
        empty: ([6], False),
    }
    assert notes == [
        f"Run {crashed} is marked crashed, so it is left out.",
        f"Run {failed} is marked failed, so it is left out.",
        f"Run {name} was logged 3 times; the newest finished one is used.",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format_version": 99}, "Upgrade overopt"), ({"identity": {}}, "is damaged")],
)
def test_a_record_that_cannot_be_read_is_refused(upload, changes, message):
    upload([1, 2], changes=changes)
    with pytest.raises(UserError, match=message):
        read_wandb(ADDRESS, {})


def test_other_trainers_runs_are_grouped_by_their_config(server):
    for lr, beta, seed in [(1, 0.1, 0), (1, 0.1, 1), (1, 0.2, 0), (2, 0.1, 2)]:
        config = {"optim": {"lr": lr, "adam_beta1": 0.9}, "kl_coef": beta, "seed": seed}
        config |= {"output_dir": f"out/{lr}-{beta}-{seed}", "record": True}
        server.add("ppo", config, theirs([seed, seed + 2, seed]))
    runs, notes = read_wandb(ADDRESS, MAPPED)
    study = assemble("s", runs, notes)
    assert len({run.name for run in runs}) == 4
    assert {p.label: [(g.beta, len(g.runs)) for g in p.groups] for p in study.panels} == {
        "optim.lr = 1": [(0.1, 2), (0.2, 1)],
        "optim.lr = 2": [(0.1, 1)],
    }
    assert study.groups[0].mean["gold"].tolist() == [0.5, 2.5, 0.5]
    assert "β is read from the config's kl_coef." in notes


def test_runs_with_no_config_stay_apart_unless_called_replicates(server):
    server.add("a", {}, theirs([0, 1]))
    server.add("b", {}, theirs([2, 3]))
    assert len(assemble("s", *read_wandb(ADDRESS, MAPPED)).groups) == 2
    (group,) = assemble("s", *read_wandb(ADDRESS, MAPPED | {"seed": "run"})).groups
    assert group.mean["gold"].tolist() == [1, 2]


def test_metrics_logged_apart_are_joined_and_a_resumed_run_gives_its_later_values(server):
    history = []
    for step, kl, gold in [(0, 0, 0), (10, 1, 9), (10, 2, 1), (20, 4, 2)]:
        history += [{"global_step": step, "kl": kl}, {"global_step": step, "val": {"gold": gold}}]
    server.add("a", {"penalty": 0.3}, history)
    (run,), notes = read_wandb(ADDRESS, {"gold": "val.gold", "beta": "penalty"})
    assert run.curve.to_dict("list") == {"update": [0, 10, 20], "kl": [0, 2, 4], "gold": [0, 1, 2]}
    assert run.beta == 0.3
    assert any("logged again" in note for note in notes)


def test_a_run_that_diverged_does_not_block_the_others(server):
    server.add("good", {"seed": 0}, theirs([0, 1]))
    server.add("bad", {"seed": 1}, theirs([0, "Infinity"]))
    runs, notes = read_wandb(ADDRESS, MAPPED)
    assert [run.name for run in runs] == ["good"]
    assert notes[0].startswith("Left out: bad. Line 2: gold is 'Infinity', which is not a finite")


@pytest.mark.parametrize(
    ("in_loss", "in_reward", "beta"), [(True, False, 0.04), (False, True, 0.001), (False, False, 0)]
)
def test_verls_beta_is_the_one_that_is_switched_on(server, in_loss, in_reward, beta):
    actor = {"use_kl_loss": in_loss, "kl_loss_coef": 0.04, "loss_agg_mode": "seq-mean-token-sum"}
    algorithm = {"use_kl_in_reward": in_reward, "kl_ctrl": {"kl_coef": 0.001}}
    logged = {"actor/kl_loss": 2, "response_length/mean": 200}
    history = [{"training/global_step": step, "gold": step, **logged} for step in (1, 2)]
    server.add("a", {"actor_rollout_ref": {"actor": actor}, "algorithm": algorithm}, history)
    (run,), _ = read_wandb(ADDRESS, {})
    assert (run.beta, run.curve["kl"].max()) == (beta, 2 if in_loss else 400)


@pytest.mark.parametrize("named", [{}, {"update": "train/global_step"}])
def test_openrlhfs_two_clocks_are_joined(server, named):
    history = [{"train/global_step": s, "train/reward": s, "train/kl": 0.0} for s in range(1, 5)]
    for row, step in ((2, 2), (5, 4)):
        history.insert(row, {"eval/global_step": step, "eval/pass1": step / 10})
    server.add("a", {}, history)
    (run,), notes = read_wandb(ADDRESS, {"gold": "eval/pass1", **named})
    assert run.curve[["update", "proxy", "gold"]].to_numpy().tolist() == [[2, 2, 0.2], [4, 4, 0.4]]
    assert not run.has("kl") and any("is 0 at every step" in note for note in notes)


def test_trls_names_need_no_mapping_and_a_wrong_one_lists_the_metrics(server):
    server.add("a", {}, theirs([0, 1]))
    (run,), _ = read_wandb(ADDRESS, {})
    assert run.has("kl")
    with pytest.raises(UserError, match=r"'objective/kl'.*--column kl=NAME"):
        read_wandb(ADDRESS, {"kl": "distance"})


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("wandb://team", "wandb://entity/project"),
        ("wandb://team/typo/study", "no project team/typo"),
        ("wandb://team/hacking/typo", "no training runs in the group 'typo'"),
    ],
)
def test_a_wrong_address_is_named(server, address, message):
    server.add("a", {}, theirs([0, 1]))
    with pytest.raises(UserError, match=message):
        read_wandb(address, MAPPED)


def test_a_refused_key_is_named(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "1" * 40)
    with pytest.raises(UserError, match=r"refused the login.*wandb login --relogin"):
        read_wandb(ADDRESS, {})


def test_an_unreachable_server_is_named(monkeypatch):
    with socket.socket() as silent:  # holds a port on which nothing listens
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("WANDB_BASE_URL", url)
        with pytest.raises(UserError, match=f"{url} could not be reached"):
            read_wandb(ADDRESS, {})


def test_a_server_that_fails_midway_gives_no_partial_curve(server):
    server.add("a", {}, theirs([0, 1]))
    server.broken = "HistoryPage"
    with pytest.raises(UserError, match=f"Reading from {server.url} failed"):
        read_wandb(ADDRESS, MAPPED)
    assert "HistoryPage" in server.asked


def test_with_no_login_a_terminal_gets_a_message_and_no_prompt(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("TERM", "xterm")
    script = f"""
import sys
from overopt.analysis.sources.wandb_group import Choices, UserError, read_wandb
assert "wandb" not in sys.modules
try:
    read_wandb("{ADDRESS}", Choices())
except UserError as error:
    print(error)
assert "torch" not in sys.modules
"""
    keyboard, terminal = pty.openpty()
    try:
        streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
        result = subprocess.run([sys.executable, "-c", script], text=True, timeout=120, **streams)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert result.stdout.startswith(f"There is no wandb login for {server.url},")
    assert result.returncode == 0
    assert server.asked == []


def test_a_figure_from_a_whole_project_has_the_folders_numbers(upload, write_run):
    for seed in (1, 2, 3):
        upload([0, seed, 3, 2, 0.1 * seed], seed=seed)
    folder, server = (
        charts.overoptimisation(load_study([source])).data
        for source in (str(write_run.study), "wandb://team/hacking")
    )
    pd.testing.assert_frame_equal(folder, server)
