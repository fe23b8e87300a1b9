"""Plans and refusals on saved files, with Pacemaker's real scheduler."""

from pathlib import Path

import pytest

from pcmk_restart.api import Cluster, Options

FIXTURES = Path(__file__).parents[2] / "fixtures" / "cib"
STATEFUL = 'provider="pacemaker" type="Stateful"'
DUMMY = 'provider="pacemaker" type="Dummy"'

pytestmark = pytest.mark.usefixtures("tools")


@pytest.fixture
def plan(tmp_path):
    def planned(fixture, resource, *swaps, nodes=(), **options):
        text = (FIXTURES / f"{fixture}.cib.xml").read_text()
        for old, new in swaps:
            assert old in text
            text = text.replace(old, new)
        file = tmp_path / "cib.xml"
        file.write_text(text)
        (result,) = Cluster(str(file)).restart(resource, nodes=nodes, options=Options(**options)).results
        assert file.read_text() == text
        assert not result.changed
        return result

    return planned


def order(result):
    assert result.outcome == "planned", result.message
    return [step.node[-1] for step in result.steps]


def constraints(xml):
    return "<constraints/>", f"<constraints>{xml}</constraints>"


def test_the_primary_is_last_and_switched_over_first(plan):
    result = plan("healthy", "kv-bundle")

    assert order(result) == ["1", "2", "0"]
    assert [(step.mechanism, step.switchover) for step in result.steps][1:] == [
        ("ban", False),
        ("ban", True),
    ]
    assert order(plan("healthy", "kv-bundle", primary="skip")) == ["1", "2"]
    assert not plan("healthy", "kv-bundle", primary="in-place").steps[-1].switchover


def test_among_equals_the_local_replica_is_first(plan, monkeypatch):
    monkeypatch.setenv("PCMK_RESTART_LOCAL_NODE", "controller-2")

    assert order(plan("healthy", "galera-bundle")) == ["2", "0", "1"]


@pytest.mark.sampled
@pytest.mark.parametrize("fixture", ["container-start-failed", "inner-start-failed", "container-exits-late"])
def test_a_broken_replica_is_first_and_until_then_uses_the_budget(plan, fixture):
    assert order(plan(fixture, "mq-bundle")) == ["1", "0", "2"]
    assert order(plan(fixture, "mq-bundle", nodes=["controller-1"])) == ["1"]
    assert plan(fixture, "mq-bundle", nodes=["controller-0"]).reason == "would-exceed-unavailable"


def test_what_would_be_waited_for_is_planned_with_a_note(plan):
    result = plan("mid-restart", "galera-bundle", nodes=["controller-0"])

    assert order(result) == ["0"]
    assert any(note.startswith("Would wait first") and "controller-1" in note for note in result.notes)


@pytest.mark.parametrize(
    ("fixture", "reason"),
    [
        ("bundle-disabled", "disabled"),
        ("bundle-unmanaged", "unmanaged"),
        ("inner-unmanaged", "unmanaged"),
        ("cluster-maintenance", "maintenance"),
    ],
)
def test_no_option_overrides_the_operator(plan, fixture, reason):
    result = plan(fixture, "mq-bundle", force=True, allow_collateral=True, max_unavailable=3)

    assert (result.outcome, result.reason) == ("refused", reason)


def test_a_dependent_on_the_same_host_is_shown(plan):
    after = constraints('<rsc_order id="o" first="mq-bundle" then="volume"/>')

    result = plan("healthy", "mq-bundle", after)

    assert {each["resource"] for step in result.steps for each in step.collateral} == {"volume"}


@pytest.mark.parametrize(
    ("fixture", "options", "reason"),
    [
        ("node-standby", {"strategy": "all-at-once"}, "member-missing"),
        ("healthy", {"max_unavailable": 2}, "would-lose-majority"),
    ],
)
def test_galera_is_guarded_unless_forced(plan, fixture, options, reason):
    result = plan(fixture, "galera-bundle", **options)

    assert (result.outcome, result.reason) == ("refused", reason)
    assert "--force" not in result.message  # following that would lose the majority
    assert order(plan(fixture, "galera-bundle", force=True, **options))
    assert order(plan(fixture, "mq-bundle", **options))


def test_a_whole_galera_may_stop_all_at_once(plan):
    assert {step.mechanism for step in plan("healthy", "galera-bundle", strategy="all-at-once").steps} == {
        "ban"
    }


def test_rabbitmq_gets_a_warning_about_its_messages(plan):
    rabbit = DUMMY, 'provider="heartbeat" type="rabbitmq-cluster"'

    result = plan("healthy", "mq-bundle", rabbit, strategy="all-at-once")

    assert len(order(result)) == 3
    assert any("loses its queued messages" in note for note in result.notes)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("agent", "guarded"),
    [
        ('provider="heartbeat" type="pgsql"', True),
        ('provider="heartbeat" type="SAPHana"', True),
        ('provider="suse" type="SAPHanaController"', True),
        ('provider="heartbeat" type="pgsqlms"', False),
    ],
)
def test_a_primary_that_would_not_rejoin_is_guarded(plan, agent, guarded):
    result = plan("healthy", "kv-bundle", (STATEFUL, agent))

    assert (result.reason == "primary-would-not-rejoin") is guarded
    assert order(plan("healthy", "kv-bundle", (STATEFUL, agent), primary="skip")) == ["1", "2"]
    assert len(order(plan("healthy", "kv-bundle", (STATEFUL, agent), force=True))) == 3


def test_without_the_scheduler_the_plan_says_what_it_cannot_know(monkeypatch):
    monkeypatch.setenv("PATH", "")
    files = str(FIXTURES / "healthy.cib.xml"), str(FIXTURES / "healthy.mon.xml")

    (result,) = Cluster(None, files[1]).restart("galera-bundle").results

    assert len(order(result)) == 3
    assert any("not predicted" in note for note in result.notes)
