"""Real browser clients hold conversations. The model's last answer repeats all that it was sent."""

import shutil
import socket
import subprocess
import time

import pytest
import reactivex

from rxllm import sinks
from tests.support.stores import redis_server, worker  # noqa: F401
from tests.web.answers import ANSWERS, HOSTILE
from tests.web.backend import backend
from tests.web.support import hosting, run_node

FIRST = "weather | Looking. | weather() | Rain"
HEARD = {
    "tools": f"{FIRST} | {FIRST[:24]} | locate refund | Looking. | locate() | refund() | "
    f'{{"at":"Orla"}} | Refunded | {FIRST[:24]} | image/png b\'png\' | See',
    "client": 'locate | Looking. | locate() | {"at":"Orla"}',
    "denial": "refund | Looking. | refund() | The call was denied. No.",
    "clerk": "clerk | Looking. | clerk() | Refunded | clerk | Looking. | clerk | Thanks",
    "steering": "steer | Looking. | steer() | Steered | Hurry | steer | Looking. | steer | Thanks",
}
MODES = pytest.mark.parametrize("mode", ["plain", "kept"])


# The AI SDK


@pytest.fixture(scope="module", params=[("ai", "ai-sdk"), ("ai-6", "ai-sdk-6")], ids=["7", "6"])
def chats(request):
    (package, format), app = request.param, backend()
    with hosting(app) as url, hosting(backend(reveal="steering")) as revealing:
        urls = {"plain": f"{url}/plain/ai-sdk", "kept": f"{url}/kept/ai-sdk"}
        urls["revealing"] = f"{revealing}/plain/{format}"
        outcomes = run_node("ai-conversation.js", package, *urls.values())
    return {mode: outcomes[url] for mode, url in urls.items()} | {"refunds": app.state.refunds}


def last_words(chat):
    assert chat.get("error") is None
    return chat["messages"][-1]["parts"][-1]["text"]


def types(message):
    return [part["type"] for part in message["parts"]]


@MODES
@pytest.mark.parametrize("name", HEARD)
def test_ai_sdk_loses_nothing_between_turns(chats, mode, name):
    assert last_words(chats[mode][name]) == HEARD[name]


def test_ai_sdk_runs_each_approved_call_once(chats):
    assert chats["refunds"] == [12] * 5


@MODES
def test_ai_sdk_continues_one_message(chats, mode):
    messages = chats[mode]["tools"]["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 3
    assert types(messages[3]) == ["step-start", "text", "tool-locate", "tool-refund", "step-start", "text"]
    assert [part.get("output") for part in messages[3]["parts"][2:4]] == [{"at": "Orla"}, "Refunded"]
    assert {"type": "data-map", "id": "map", "data": {"city": "Oslo"}} in messages[1]["parts"]
    assert messages[1]["metadata"]["usage"]["totalTokens"] > 0
    assert chats[mode]["denial"]["messages"][1]["parts"][2]["state"] == "output-denied"


@MODES
def test_ai_sdk_shows_a_sub_agents_call_once_and_not_its_prompt(chats, mode):
    message = chats[mode]["clerk"]["messages"][1]
    assert types(message) == ["step-start", "text", "tool-clerk", "tool-refund", "step-start", "text"]
    assert [part["output"] for part in message["parts"][2:4]] == ["Refunded", "Refunded"]
    assert "SECRET" not in str(chats[mode]["clerk"])


@MODES
def test_ai_sdk_takes_a_new_message_for_a_denial(chats, mode):
    heard = last_words(chats[mode]["superseded"])
    assert heard.startswith("refund | Looking. | refund() | The call was denied.") and heard.endswith(
        "Never mind"
    )


@MODES
def test_ai_sdk_regenerates_and_edits(chats, mode):
    assert last_words(chats[mode]["again"]) == "One | One | Three"


def test_ai_sdk_shows_steering_only_if_it_is_revealed(chats):
    def steering(mode):
        parts = chats[mode]["steering"]["messages"][1]["parts"]
        return [part.get("data", part)["parts"] for part in parts if "steering" in part["type"]]

    assert (steering("plain"), steering("revealing")) == ([], [[{"type": "text", "text": "Hurry"}]])
    assert last_words(chats["revealing"]["steering"]) == HEARD["steering"]


def check_reconnection(chat):
    assert last_words(chat) == "refund | Looking. | refund() | Refunded"
    assert [types(message) for message in chat["messages"]] == [
        ["text"],
        ["step-start", "text", "tool-refund", "step-start", "text"],
    ]


def test_ai_sdk_reconnects_to_a_continued_message(chats):
    check_reconnection(chats["kept"]["reconnection"])


NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  upstream workers { server 127.0.0.1:%s; server 127.0.0.1:%s; }
  server { listen 127.0.0.1:%s; location / { proxy_pass http://workers; proxy_http_version 1.1; } }
}
"""


def test_through_nginx_to_two_workers_on_redis(redis_server, tmp_path):  # noqa: F811
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed")
    program = "import runpy; runpy.run_module('tests.web.backend', run_name='__main__')"
    with worker(program, redis_server.url) as one, worker(program, redis_server.url) as other:
        ports = [int(each.stdout.readline()) for each in (one, other)]
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (tmp_path / "nginx.conf").write_text(NGINX % (*ports, port))
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                while proxy.poll() is None and not (tmp_path / "nginx.pid").exists():
                    time.sleep(0.01)
                url = f"http://127.0.0.1:{port}/kept/ai-sdk"
                chats = run_node("ai-conversation.js", "ai", url)[url]
            finally:
                proxy.terminate()
    assert {name: last_words(chats[name]) for name in HEARD} == HEARD
    check_reconnection(chats["reconnection"])
    asked, approved, reconnected = chats["reconnection"]["workers"]
    assert asked != approved != reconnected


# AG-UI


@pytest.fixture(scope="module")
def agents():
    app = backend()

    @app.post("/answers/{name}")
    async def answer(name: str):
        return reactivex.from_iterable(ANSWERS[name]).pipe(sinks.serve("ag-ui"))

    with hosting(app) as url, hosting(backend(reveal="steering")) as revealing:
        urls = {"plain": f"{url}/plain/ag-ui", "kept": f"{url}/kept/ag-ui"}
        urls["revealing"] = f"{revealing}/plain/ag-ui"
        outcomes = run_node("ag-ui.js", f"{url}/answers", ",".join(ANSWERS), *urls.values())
    return outcomes | {mode: outcomes[url] for mode, url in urls.items()} | {"refunds": app.state.refunds}


@pytest.mark.parametrize("mode", ["plain", "kept", "revealing"])
@pytest.mark.parametrize("name", HEARD)
def test_ag_ui_loses_nothing_between_turns(agents, mode, name):
    assert agents[mode][name]["messages"][-1]["content"] == HEARD[name]


def test_ag_ui_has_no_complaint_and_runs_each_approved_call_once(agents):
    assert (agents["warnings"], agents["refunds"]) == ([], [12] * 4)


@MODES
def test_ag_ui_gets_its_own_events(agents, mode):
    def of_type(name, type):
        return [event for event in agents[mode][name]["events"] if event["type"] == type]

    ends = [event["outcome"]["type"] for event in of_type("clerk", "SUBAGENT_FINISHED")]
    assert (ends, of_type("clerk", "SUBAGENT_STARTED")[0]["name"]) == (["suspended", "success"], "clerk")
    assert len(of_type("client", "RUN_FINISHED")[0]["outcome"]["pendingToolCallIds"]) == 1
    assert of_type("client", "RUN_FINISHED")[0]["usage"][0]["model"] == "fake/scripted"
    assert [(event["name"], event["value"]) for event in of_type("tools", "CUSTOM")] == [
        ("map", {"city": "Oslo"})
    ]
    assert len(of_type("tools", "TOOL_CALL_START")) == 3
    assert agents[mode]["again"]["messages"][-1]["content"] == "One | One | Two"
    assert "SECRET" not in str(agents[mode])


def test_ag_ui_shows_steering_only_if_it_is_revealed(agents):
    def said(mode):
        return [each["content"] for each in agents[mode]["steering"]["messages"] if each["role"] == "user"]

    assert (said("plain"), said("revealing")) == (["steer", "Thanks"], ["steer", "Hurry", "Thanks"])


def test_ag_ui_reads_a_stored_run_again(agents):
    chat = agents["kept"]["reconnection"]
    assert chat["messages"] == chat["before"]


@pytest.mark.parametrize(
    ("name", "ending", "said"),
    [
        ("text", "success", ["Hmm.", "Hello."]),
        ("hostile", "success", [HOSTILE]),
        ("loop", "success", ["Looking.", "Rain", "The tool failed.", "It rains."]),
        ("early-retry", "success", ["Kept."]),
        ("retry", "overloaded", ["Abandoned"]),
        ("failed", "overloaded", ["Half"]),
        ("cancelled", "cancelled", ["Half"]),
        ("cut", "truncated-stream", ["Ha"]),
    ],
)
def test_ag_ui_shows(agents, name, ending, said):
    run = agents["answers"][name]
    last = run["events"][-1]
    assert (last.get("code") or last["outcome"]["type"]) == ending
    assert [each["content"] for each in run["messages"][1:] if each["role"] != "activity"] == said
