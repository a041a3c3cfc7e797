import os
import socket

import pytest
from django.utils import timezone

from cases.access import Role
from jobs import kinds, sharing
from jobs.models import Job, Part
from jobs.operations import cancel, enqueue
from jobs.presence import announce, has_exited, live_workers, machine_name, withdraw, worker_name
from jobs.running import Run, Superseded, claim
from jobs.supervising import record_death, requeue_abandoned


def started(job, worker):
    claim(job.pk, worker)
    return Run(Job.with_helpers.get(pk=job.pk))


@pytest.fixture
def team(cohort, monkeypatch):
    """A job that has taken the first of three parts, and its helper, which has taken the second."""
    monkeypatch.setitem(kinds.KINDS, "count", kinds.Kind("", kinds.Queue.BATCH, Role.RESEARCHER))
    announce(["batch"])
    leader = started(enqueue("count", "Count", cohort, None), "here:1")
    own = sharing.share_out(leader, "count", "abc")
    assert next(own) == "a"
    helper = started(Job.with_helpers.get(leader=leader.job), worker_name())
    helped = sharing.parts_for(helper)
    assert next(helped) == "b"
    return leader, own, helper, helped


def test_a_job_waits_for_its_helpers_part(team):
    leader, own, _, helped = team
    assert [next(own), next(own), next(own)] == ["c", None, None]
    assert list(helped) == list(own) == []
    assert list(leader.job.cohort.jobs.all()) == [leader.job]
    assert not Part.objects.exists()


def test_the_part_of_a_dead_helper_is_free_again(team):
    _, own, helper, helped = team
    record_death(helper.job.pk, 1, -9)
    assert list(own) == ["b", "c"]
    with pytest.raises(Superseded):
        next(helped)


@pytest.mark.parametrize("fate", ["cancelled", "restarted"])
def test_helpers_end_with_their_leaders_attempt(team, fate):
    leader, _, _, helped = team
    if fate == "cancelled":
        cancel(leader.job, None)
        requeue_abandoned()
    else:
        record_death(leader.job.pk, 1, -9)
        claim(leader.job.pk, "here:2")
    with pytest.raises(Superseded):
        next(helped)


def test_deleting_a_cohort_takes_helpers_and_parts_along(team, cohort):
    cohort.delete()
    assert not Job.with_helpers.exists() and not Part.objects.exists()


def test_a_process_id_means_nothing_on_another_machine_of_the_same_name():
    unused = 2**22 + 1
    assert has_exited(f"{machine_name()}:{unused}")
    assert not has_exited(f"{machine_name()}:{os.getpid()}")
    assert not has_exited(f"{socket.gethostname()}/0123abcd:{unused}")


def test_a_machines_own_clock_plays_no_part(team, monkeypatch):
    wrong = timezone.now().replace(year=2099, day=1)
    monkeypatch.setattr(timezone, "now", lambda: wrong)
    requeue_abandoned()
    announce(["batch"])
    assert set(Job.with_helpers.values_list("state", flat=True)) == {"running"}
    assert live_workers() == [worker_name()]


def test_a_worker_that_withdraws_frees_its_jobs_at_once(team):
    withdraw()
    requeue_abandoned()
    assert dict(Job.with_helpers.values_list("worker", "state")) == {"here:1": "running", worker_name(): "queued"}
    assert not live_workers()
