"""Validation before any request is sent. These tests need no server."""

import pickle
import random
import subprocess
import sys
from decimal import Decimal

import pydantic
import pytest

import sayso
from sayso import Client, ConfigurationError, InvalidValue, Paused, Tool, exactjson, gate, human_sync
from sayso.serialization import restore_number_types, to_json_data


@pytest.fixture(autouse=True)
def use_unreachable_server(monkeypatch, unreachable_url):
    monkeypatch.setenv("SAYSO_URL", unreachable_url)
    monkeypatch.setenv("SAYSO_KEY", "unused")


def pay(amount: Decimal, extra=None):
    raise AssertionError("It must not run.")


def create_cyclic_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"amount": 1, "extra": {"rates": [1, float("nan")]}}, "arguments.extra.rates[1] is nan"),
        ({"amount": Decimal("Infinity")}, "arguments.amount is Infinity"),
        ({"amount": "8,500"}, "arguments.amount: Input should be a valid decimal"),
        ({"amont": 1}, "arguments.amont: Extra inputs"),
        ({"amount": 1, "extra": object()}, "arguments.extra is a object"),
        ({"amount": 1, "extra": pydantic.SecretStr("x")}, "arguments.extra is a SecretStr"),
        ({"amount": 1, "extra": "\ud83d"}, "arguments.extra holds half"),
        ({"amount": 1, "extra": {1: "a", "1": "b"}}, "arguments.extra has two keys"),
        ({"amount": 1, "extra": create_cyclic_list()}, "contains itself"),
        ([1], "pass a dict"),
    ],
)
def test_invalid_argument_error_names_path(arguments, expected_message):
    with pytest.raises(InvalidValue) as raised:
        human_sync(pay, arguments, key="k")
    assert expected_message in str(raised.value)


@pytest.mark.parametrize(
    ("checkpoint", "expected_message"),
    [
        ({"version": 1, "state": {"steps": [{"seen": {1, 2}}]}}, "checkpoint.state.steps[0].seen is a set"),
        ({"version": 1, "state": {3: "x"}}, "checkpoint.state has the key 3"),
        ({"step": 2}, "'version'"),
    ],
)
def test_checkpoint_must_be_json_data(checkpoint, expected_message):
    with pytest.raises(InvalidValue) as raised:
        human_sync(pay, {"amount": 1}, key="k", checkpoint=checkpoint)
    assert expected_message in str(raised.value)


def test_call_requires_key_or_run():
    with pytest.raises(InvalidValue, match="Pass key="):
        gate(pay)(1)


def test_unknown_option_error_names_option():
    with pytest.raises(TypeError, match="'reasons' is not an option"):
        gate(reasons="x")


def test_ungateable_function_error_gives_reason():
    def generate_rows():
        yield 1

    def take_varargs(*values): ...

    def take_connection(database: subprocess.Popen): ...

    for function, expected_message in [
        (generate_rows, "generator"),
        (take_varargs, "name each"),
        (take_connection, "local"),
        (lambda: 1, "action="),
    ]:
        with pytest.raises(ConfigurationError, match=expected_message):
            Tool.from_function(function)


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://host", "http://", "http://host:port", "http://a:b@host"])
def test_malformed_url_error_names_variable(url):
    with pytest.raises(ConfigurationError, match="Set SAYSO_URL"):
        Client(url)


def test_missing_key_error_names_command(monkeypatch):
    monkeypatch.delenv("SAYSO_KEY")
    with pytest.raises(ConfigurationError, match="sayso key --agent"):
        human_sync(pay, {"amount": 1}, key="k")


def test_numbers_round_trip_with_value_and_type():
    generator = random.Random(7)
    for _ in range(500):
        original = {
            "float": generator.uniform(-1, 1) * 10 ** generator.randint(-30, 30),
            "decimals": [Decimal(generator.getrandbits(80)).scaleb(-generator.randint(0, 9)), Decimal(100)],
            "integer": generator.getrandbits(100),
        }
        restored = restore_number_types(
            exactjson.loads(exactjson.encode(to_json_data(original, "arguments"))), original
        )
        assert repr(restored) == repr(original)


def test_paused_can_be_pickled():
    paused = pickle.loads(pickle.dumps(Paused({"id": "1", "key": "k", "url": "u"})))
    assert str(paused) == "k is waiting at u"


def test_import_loads_no_heavy_modules(spawn_python):
    module_names = spawn_python("-c", "import sys, sayso; print(*sys.modules)").communicate()[0].split()
    assert not {"django", "pydantic", "aiohttp", "urllib3", "asyncio", "langchain", "agents", "mcp"} & set(module_names)
    assert all(hasattr(sayso, name) for name in sayso.__all__)


def test_server_command_without_server_extra_names_extra(monkeypatch, capsys):
    from sayso.cli import main

    monkeypatch.setitem(sys.modules, "django_fsm", None)
    assert main(["serve"]) == 1
    assert capsys.readouterr().err == "`sayso serve` needs the server: install Sayso with its `server` extra.\n"
    assert main(["--help"]) == 0
    assert "sayso mcp -- COMMAND" in capsys.readouterr().out
