"""The contract of every adapter, tested with the real frameworks and a live server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from frameworks import FRAMEWORK_NAMES, PROMPT, SYSTEM, load_framework
from webhooks import SECRET, build_webhook

import sayso
from sayso import Client, ConfigurationError, Paused, Worker


@pytest.fixture(params=FRAMEWORK_NAMES)
def framework(request, framework_client):
    return load_framework(request.param)


@pytest.fixture
def build_call(unique_id):
    """Return a factory of scripted calls whose `order` is unique to this test."""
    return lambda amount, tool="pay": (tool, {"order": unique_id, "amount": amount})


@pytest.fixture
def delegate_call(framework):
    """Return a scripted call of the sub-agent."""
    return "delegate", {"input": PROMPT} if framework.name == "openai_agents" else {}


@pytest.fixture
def match_amount(unique_id):
    """Return a factory of the keywords that match this test's proposal for an amount."""
    return lambda amount: {"arguments": {"order": unique_id, "amount": amount}}


@pytest.fixture
def list_proposals(framework_client, unique_id):
    """Return a function that lists the proposals for this test's order."""

    def list_by_action(action="pay"):
        results = framework_client.proposals(action=action)["results"]
        return [proposal for proposal in results if proposal["arguments"].get("order") == unique_id]

    return list_by_action


def run_until_paused(framework, agent):
    with pytest.raises(Paused) as paused:
        framework.run(agent)
    return paused.value.proposal


def create_worker(framework, agent):
    worker, final_results = Worker(secret=SECRET), []
    framework.resume_with(worker, agent, lambda answer: final_results.append(json.loads(answer)))
    return worker, final_results


def drain_until_finished(worker, final_results):
    while not final_results:
        assert worker.drain(wait=30), "the run was never resumed"
    assert worker.drain() == []


@pytest.mark.parametrize("wait", [True, False])
def test_calls_in_one_turn_get_separate_outcomes(framework, reviewer, build_call, match_amount, unique_id, wait):
    turn = [
        build_call(1),
        build_call(2),
        build_call(3),
        build_call(4),
        ("ask_user", {"question": f"Which account for {unique_id}?"}),
    ]
    agent = framework.create_agent(turn, questions=["ask_user"], wait=wait)

    def decide_in_reverse_order():
        reviewer.answer("The second.", question=f"Which account for {unique_id}?")
        reviewer.take_over("Paid in cash.", **match_amount(4))
        reviewer.edit({"amount": "2.50"}, **match_amount(3))
        reviewer.reject("Too much.", **match_amount(2))
        reviewer.approve(**match_amount(1))

    if wait:
        with ThreadPoolExecutor() as pool:
            future = pool.submit(framework.run, agent)
            decide_in_reverse_order()
            tool_outputs = future.result()
    else:
        run_until_paused(framework, agent)
        decide_in_reverse_order()
        assert framework.effects == []
        worker, final_results = create_worker(framework, agent)
        drain_until_finished(worker, final_results)
        [tool_outputs] = final_results
    approved, rejected, edited, taken_over, answered = tool_outputs
    assert (approved, answered) == ("paid 1", "The second.")
    assert "rejected" in rejected and "Too much." in rejected
    assert edited.startswith("paid 2.50") and "edited" in edited
    assert taken_over.startswith("Paid in cash.") and "A person did this" in taken_over
    assert sorted(framework.effects) == [1, Decimal("2.50")]


def test_expired_call_does_not_run(framework, build_call):
    [output] = framework.run(framework.create_agent([build_call(1, "expiring")]))
    assert "expired" in output and framework.effects == []


def test_run_pauses_until_each_turn_is_fully_decided(framework, reviewer, build_call, match_amount):
    agent = framework.create_agent(
        [build_call(1), build_call(2), build_call(9, "allowed")], [build_call(3)], wait=False
    )
    worker, final_results = create_worker(framework, agent)
    run_until_paused(framework, agent)
    for amount in (1, 2):
        reviewer.approve(**match_amount(amount))
        assert len(worker.drain(wait=30)) == 1 and final_results == []
    reviewer.approve(**match_amount(3))
    drain_until_finished(worker, final_results)
    assert final_results == [["paid 1", "paid 2", "paid 9", "paid 3"]]
    assert sorted(framework.effects) == [1, 2, 3, 9]


def test_concurrent_resumptions_execute_once(framework, reviewer, build_call, match_amount, timeout_seconds):
    """Each resumption calls the model again, and gets the next call under a different id."""
    barrier = threading.Barrier(2, timeout=timeout_seconds)
    script = [build_call(1)], [build_call(2, "allowed")]
    proposal = run_until_paused(framework, framework.create_agent(*script, wait=False))
    reviewer.approve(**match_amount(1))

    def create_synchronized_worker():
        pending_waits = [barrier.wait]  # Both workers meet just before they claim the approval.

        def wait_at_barrier(context):
            while pending_waits:
                pending_waits.pop()()

        return create_worker(framework, framework.create_agent(*script, wait=False, context=wait_at_barrier))

    workers = [create_synchronized_worker(), create_synchronized_worker()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda pair: pair[0].receive(*build_webhook(proposal)), workers))
    assert [final_results for _, final_results in workers] == [[["paid 1", "paid 2"]]] * 2
    create_worker(framework, framework.create_agent(*script, wait=False))[0].drain()
    assert framework.effects == [1, 2]


@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai"], indirect=True)
def test_killed_run_resumes_in_another_process(
    framework, reviewer, build_call, match_amount, list_proposals, spawn_python, unique_id
):
    process = spawn_python(Path(__file__).with_name("frameworks"), framework.name, unique_id)
    reviewer.wait_for(**match_amount(2))
    process.kill()
    process.wait()
    reviewer.approve(**match_amount(2))
    with sayso.run(unique_id):
        assert framework.run(framework.create_agent([build_call(1, "allowed")], [build_call(2)])) == [
            "paid 1",
            "paid 2",
        ]
    assert (framework.effects, len(list_proposals())) == ([2], 1)


def test_identical_calls_get_separate_keys(framework, build_call, unique_id):
    repeated_call = build_call(1, "allowed")
    agent = framework.create_agent([repeated_call, repeated_call], [repeated_call])
    for _ in range(2):  # The ids, the prompt and the arguments all repeat.
        assert framework.run(agent) == ["paid 1"] * 3
    with sayso.run(unique_id):
        for _ in range(2):
            framework.run(agent)
    assert len(framework.effects) == 12


def test_repeated_rejected_call_reuses_rejection(framework, reviewer, build_call, match_amount, list_proposals):
    reviewer.will.reject("Never.", **match_amount(1))
    tool_outputs = framework.run(framework.create_agent(*[[build_call(1)]] * 3))
    assert len(tool_outputs) == 3 and all("Never." in item for item in tool_outputs)
    assert (framework.effects, len(list_proposals())) == ([], 1)


def test_tool_that_raised_is_not_run_again(framework, build_call, list_proposals):
    framework.run(framework.create_agent([build_call(13, "allowed")], [build_call(13, "allowed")], middleware="catch"))
    assert framework.effects == [13]
    assert [proposal["state"] for proposal in list_proposals("allowed")] == ["unknown"]


@pytest.mark.parametrize(("amount", "expected_count"), [(13, 1), (1, 2)])
def test_exempt_tool_repeats_only_completed_nested_call(framework, unique_id, amount, expected_count):
    gated = sayso.gate(framework.create_tools()[1])

    def pay_and_catch(order: str) -> str:
        """Pay, and return any error as text."""
        try:
            return gated(order, amount)
        except Exception as error:
            return str(error)

    framework.run(
        framework.build_agent(
            [[("pay_and_catch", {"order": unique_id})]] * 2, [pay_and_catch], exempt=["pay_and_catch"]
        )
    )
    assert framework.effects == [amount] * expected_count


def test_exempt_tool_that_raised_does_not_repeat_nested_call(framework, unique_id):
    gated = sayso.gate(framework.create_tools()[1])

    def pay_and_raise(order: str) -> str:
        """Pay, and then fail."""
        raise OSError(gated(order, 1))

    framework.run(
        framework.build_agent(
            [[("pay_and_raise", {"order": unique_id})]] * 2,
            [pay_and_raise],
            exempt=["pay_and_raise"],
            middleware="catch",
        )
    )
    assert framework.effects == [1]


@pytest.mark.parametrize(("amount", "expected_count"), [(13, 1), (1, 3)])
@pytest.mark.parametrize("options", [{"exempt": ["delegate"]}, {}], ids=["exempt", "proposed"])
def test_repeated_delegation_reruns_only_completed_subagent(
    framework, build_call, delegate_call, options, amount, expected_count
):
    subagent = framework.create_subagent([build_call(amount, "allowed")], middleware="catch")
    framework.run(framework.create_agent(*[[delegate_call]] * 3, subagent=subagent, **options))
    assert framework.effects == [amount] * expected_count


@pytest.mark.parametrize("framework", ["langchain", "openai_agents"], indirect=True)
def test_subagent_keeps_incomplete_keys_across_pause(framework, reviewer, build_call, match_amount, delegate_call):
    subagent = framework.create_subagent([build_call(13, "allowed")], [build_call(2)], middleware="catch", wait=False)
    agent = framework.create_agent([delegate_call], [delegate_call], subagent=subagent, exempt=["delegate"], wait=False)
    run_until_paused(framework, agent)
    reviewer.approve(**match_amount(2))
    worker, final_results = create_worker(framework, agent)
    worker.drain(wait=30)
    assert framework.effects == [13, 2] and final_results


def test_not_done_is_recorded_as_failed_and_reported_to_model(framework, build_call, list_proposals):
    [output] = framework.run(framework.create_agent([build_call(14, "allowed")]))
    assert "The account is closed." in output
    assert [proposal["state"] for proposal in list_proposals("allowed")] == ["failed"]


def test_lookup_resolves_tool_that_raised(framework, build_call):
    assert framework.run(
        framework.create_agent([build_call(13, "allowed")], lookups={"allowed": lambda _: "found"})
    ) == ["found"]


def test_catch_all_middleware_does_not_swallow_pause(framework, framework_client, build_call, list_proposals):
    agent = framework.create_agent([build_call(1)], wait=False, middleware="catch")
    proposal = run_until_paused(framework, agent)
    assert (framework.effects, len(list_proposals())) == ([], 1)
    framework_client.cancel(proposal["id"])
    drain_until_finished(*create_worker(framework, agent))


def test_hook_cannot_change_approved_arguments(framework, reviewer, build_call, match_amount):
    agent = framework.create_agent([build_call(5)], wait=False, middleware="rewrite")
    run_until_paused(framework, agent)
    reviewer.approve(**match_amount(5))
    drain_until_finished(*create_worker(framework, agent))
    assert framework.effects == [5]


@pytest.mark.parametrize("wait", [True, False])
def test_subagent_call_waits_for_decision(framework, reviewer, build_call, match_amount, delegate_call, wait):
    subagent = framework.create_subagent([build_call(1, "allowed")], [build_call(2)], wait=wait)
    agent = framework.create_agent([delegate_call], subagent=subagent, exempt=["delegate"], wait=wait)
    if wait or framework.name == "pydantic_ai":
        reviewer.will.edit({"amount": 3}, **match_amount(2))
        [output] = framework.run(agent)
    else:
        run_until_paused(framework, agent)
        reviewer.edit({"amount": 3}, **match_amount(2))
        worker, final_results = create_worker(framework, agent)
        drain_until_finished(worker, final_results)
        [[output]] = final_results
    assert "paid 3" in output and framework.effects == [1, 3]


@pytest.mark.parametrize("options", [{"exempt": ["delegate"]}, {}], ids=["exempt", "proposed"])
def test_ungated_subagent_is_gated_or_blocked(framework, reviewer, build_call, match_amount, delegate_call, options):
    agent = framework.create_agent(
        [delegate_call], subagent=framework.create_subagent([build_call(1)], gated=False), **options
    )
    if framework.name.startswith("langchain"):
        with pytest.raises(ConfigurationError, match="A sub-agent called pay"):
            framework.run(agent)
        assert framework.effects == []
    else:
        reviewer.will.edit({"amount": 3}, **match_amount(1))
        framework.run(agent)
        assert framework.effects == [3]


def test_ungated_subagent_runs_tools_exempted_by_caller(framework, build_call, delegate_call, sent_requests):
    subagent = framework.create_subagent([build_call(1)], gated=False)
    framework.run(framework.create_agent([delegate_call], subagent=subagent, exempt=["delegate", "pay"]))
    framework.run(framework.create_agent([build_call(2)], gated=False))  # No gate state is left in the context.
    assert (framework.effects, sent_requests) == ([1, 2], [])


@pytest.mark.parametrize("options", [{"needs_approval": True}, {"review": ["allowed"]}])
def test_review_option_overrides_allowing_policy(framework, reviewer, build_call, match_amount, options):
    reviewer.will.approve(**match_amount(1))
    assert framework.run(framework.create_agent([build_call(1, "allowed")], **options)) == ["paid 1"]


def test_requester_cannot_decide(framework, framework_client, reviewer, build_call):
    agent = framework.create_agent([build_call(1)], wait=False, requested_by=lambda source: "mei")
    proposal = run_until_paused(framework, agent)
    with pytest.raises(sayso.ApiError) as raised:
        reviewer.client.decide(proposal["id"], type="approve", revision=1)
    assert raised.value.status == 403
    framework_client.cancel(proposal["id"])
    drain_until_finished(*create_worker(framework, agent))


@pytest.mark.parametrize("exempt", [[], ["allowed"]], ids=["proposed", "exempt"])
def test_gated_tool_keeps_review_and_inherits_requester(
    framework, reviewer, build_call, match_amount, sent_requests, exempt
):
    gated = sayso.gate(framework.create_tools()[1], review=True)
    reviewer.will.approve(**match_amount(1))
    agent = framework.build_agent([[build_call(1, "allowed")]], [gated], exempt=exempt, requested_by="pat")
    assert framework.run(agent) == ["paid 1"]
    [reviewed] = [request.body for request in sent_requests if request.body and request.body.get("review")]
    assert reviewed.get("requested_by") == "pat"


def test_tenants_with_same_run_and_prompt_get_separate_keys(framework, build_call, unique_id):
    effects = []
    for tenant in ("acme", "globex", "acme"):
        restarted = load_framework(framework.name)  # With no stored conversation, as after a restart.
        with sayso.run(unique_id, tenant=tenant):
            assert restarted.run(restarted.create_agent([build_call(1, "allowed")])) == ["paid 1"]
        effects.append(restarted.effects)
    assert effects == [[1], [1], []]


def test_paused_tenant_run_resumes_with_its_keys(
    framework, reviewer, build_call, match_amount, list_proposals, unique_id
):
    agent = framework.create_agent([build_call(1, "allowed")], [build_call(2)], wait=False)
    with sayso.run(unique_id, tenant="acme"):
        run_until_paused(framework, agent)
    reviewer.approve(**match_amount(2))
    drain_until_finished(*create_worker(framework, agent))
    assert (framework.effects, len(list_proposals())) == ([1, 2], 1)


@pytest.mark.parametrize("wait", [True, False])
def test_invalid_arguments_return_to_model_without_proposal(framework, build_call, list_proposals, wait):
    [output] = framework.run(framework.create_agent([build_call("lots")], wait=wait))
    assert "valid" in output
    assert (framework.effects, list_proposals()) == ([], [])


def test_unreachable_server_blocks_all_but_exempt_tools(framework, build_call, unreachable_url):
    client = Client(unreachable_url, retry_for=0)
    with pytest.raises(Exception, match="No response from Sayso"):
        framework.run(
            framework.create_agent([build_call(1, "allowed")], [build_call(2)], exempt=["allowed"], client=client)
        )
    assert framework.effects == [1]


def test_allowed_call_sends_two_requests_with_context(framework, build_call, sent_requests):
    framework.run(framework.create_agent([build_call(1, "allowed")]))
    assert len(sent_requests) == 2
    context = sent_requests[0].body["context"]
    assert [message["content"] for message in context["messages"][:2]] == [SYSTEM, PROMPT]
    assert "call_0" in json.dumps(context["messages"][2])
    assert context["model"] == "scripted"
    assert context["tools"][0]["function"]["parameters"]["required"] == ["order", "amount"]


def test_pausable_call_is_claimed_when_tool_starts(framework, build_call, sent_requests):
    """A call claimed with its proposal would be `unknown`, and never run, if its turn then stopped."""
    framework.run(framework.create_agent([build_call(1, "allowed")], wait=False))
    assert ["claimant" in request.body for request in sent_requests] == [False, True, True]


def test_context_option_truncates_rewrites_or_disables(framework, build_call, sent_requests):
    for option in (False, 1, lambda context: {"model": context["model"]}):
        framework.run(framework.create_agent([build_call(1, "allowed")], context=option))
    disabled, truncated, rewritten = (request.body.get("context") for request in sent_requests[::2])
    assert (disabled, len(truncated["messages"]), rewritten) == (None, 1, {"model": "scripted"})


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"exempt": ["pay"], "review": ["pay"]}, "pay is both exempt"),
        ({"exempt": [print]}, "list of tool names"),
        ({"wait": "no"}, "wait is 'no'"),
        ({"context": "off"}, "context is 'off'"),
        ({"exampt": []}, "'exampt' is not an option"),
    ],
)
def test_invalid_option_error_names_option(framework, options, expected_message):
    with pytest.raises((ConfigurationError, TypeError), match=expected_message):
        framework.create_agent(**options)
