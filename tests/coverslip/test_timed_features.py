import re

from benchmarks.everything.features import WHOLE_COHORT, WORKFLOWS
from coverslip.cli import coverslip
from training.learning.methods import METHODS


def test_the_benchmark_of_everything_has_every_command_and_family():
    lines = " ".join([*WORKFLOWS.values(), *(line for lines in WHOLE_COHORT.values() for line in lines)])
    assert set(coverslip.list_commands(None)) - set(re.findall(r"coverslip (\w+)", lines)) == {"serve", "worker"}
    timed = {METHODS[name].family for name in [*re.findall(r"--method (\S+)", lines), "logistic"]}  # as `table1` runs
    assert timed == {method.family for method in METHODS.values()}
