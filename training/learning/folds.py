"""Cases as groups that stay together, and the draws from which every design makes its folds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from training.learning.settings import CommonSettings


class SplitError(ValueError):
    """The cases cannot be split as asked."""


@dataclass(frozen=True)
class Fold:
    repeat: int  # from 1
    fold: int  # from 1
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


@dataclass(frozen=True)
class CaseInfo:
    case_id: str
    label: str
    site: str = ""
    group: str = ""  # cases that share a group stay on one side; empty means a group of its own
    other_labels: tuple[str, ...] = ()  # where slides are labelled one by one; folds are stratified by `label`

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.other_labels)


Group = tuple[CaseInfo, ...]


class Pool:
    """The cases as groups, in an order that does not depend on the caller's. Only `free` ones may be held out."""

    def __init__(self, cases: Iterable[CaseInfo], settings: CommonSettings, always_train: Collection[str]) -> None:
        ordered = sorted(cases, key=lambda case: case.case_id)
        counts = Counter(case.case_id for case in ordered)
        refuse({c for c, n in counts.items() if n > 1}, "Some cases are listed twice", "list each once")
        self.settings = settings
        self.cases = {case.case_id: case for case in ordered}
        self.classes = {label for case in ordered for label in case.labels}
        if len(self.classes) < 2:
            raise SplitError(f"Training needs two classes, but these cases have {len(self.classes)}; add cases.")
        groups = defaultdict(list)
        for case in ordered:
            groups[case.group, "" if case.group else case.case_id].append(case)
        self.groups = [tuple(group) for group in groups.values()]
        self.free = [group for group in self.groups if not any(case.case_id in always_train for case in group)]
        self._free_ids = [{case.case_id for case in group} for group in self.free]
        self.fixed = self.cases.keys() - ids(self.free)

    def sites_of(self, case_ids: Iterable[str]) -> list[str]:
        return sorted({self.cases[case_id].site for case_id in case_ids})

    def at(self, sites: Collection[str]) -> set[str]:
        return {case.case_id for case in self.cases.values() if case.site in sites}

    def touching(self, sites: Collection[str]) -> set[str]:
        """The cases of these sites, and any elsewhere that share a slide with one."""
        return ids(group for group in self.groups if any(case.site in sites for case in group))

    def lacking(self, case_ids: Iterable[str]) -> set[str]:
        missing = set(self.classes)
        for case_id in case_ids:
            missing.difference_update(self.cases[case_id].labels)
            if not missing:
                break
        return missing

    def random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, *keys])

    def draw(self, among: Collection[str], share: float, rng: np.random.Generator, keep: int = 2) -> set[str]:
        """A share of each class, spread over its sites, leaving `keep` of each. Looks at no other case's label."""
        left, allowed = Counter([self.cases[case_id].label for case_id in among]), set(among)
        candidates = _by_class(list(compress(self.free, map(allowed.issuperset, self._free_ids))), rng)
        chosen: list[Group] = []
        for label, groups in candidates.items():
            wanted = min(len(groups), max(1, round(left[label] * share)))
            for position in ((np.arange(wanted) + rng.random()) * len(groups) / wanted).tolist():
                group = groups[int(position)]
                taken = [case.label for case in group]
                # A rare class's last cases are worth more in training.
                if all(left[name] - taken.count(name) >= keep for name in set(taken)):
                    for name in taken:
                        left[name] -= 1
                    chosen.append(group)
        return ids(chosen)

    def deal(self, groups: Sequence[Group], repeat: int) -> list[set[str]]:
        """Each group goes to the fold with the fewest cases of its class, then of its class and site, then in all.

        Where it can be avoided, no fold gets every case of a class, since it would have none left to train on.
        """
        folds = range(self.settings.folds)
        tests: list[set[str]] = [set() for _ in folds]
        # Each fold's cases: by class, by class and site, and by any class that they have a slide of.
        of_class, at_site, held = (defaultdict[object, list[int]](lambda: [0] * len(folds)) for _ in range(3))
        undealt = Counter([name for group in groups for case in group for name in case.labels])
        totals = dict(undealt)
        strata = _by_class(groups, self.random(repeat))
        queue = [(label, group) for label in strata for group in sorted(strata[label], key=len, reverse=True)]
        # Cases with several classes are the hardest to place, so they go first.
        for label, group in sorted(queue, key=lambda each: -max([len(case.other_labels) for case in each[1]])):
            own, whole = [name for case in group for name in case.labels], [0] * len(folds)
            for name in own:
                undealt[name] -= 1
                if not undealt[name]:
                    elsewhere = totals[name] - own.count(name)
                    whole = [n + (has == elsewhere) for n, has in zip(whole, held[name], strict=True)]
            loads = zip(whole, of_class[label], at_site[label, group[0].site], map(len, tests), folds, strict=True)
            *_, index = min(loads)
            for name in own:
                held[name][index] += 1
            for case in group:
                tests[index].add(case.case_id)
                of_class[case.label][index] += 1
                at_site[case.label, case.site][index] += 1
        return tests


def _by_class(groups: Sequence[Group], rng: np.random.Generator) -> dict[str, list[Group]]:
    """Groups under their rarest label, rarest class first; within a class by site, then at random."""
    sizes = Counter([case.label for group in groups for case in group])
    strata: dict[str, list[Group]] = {label: [] for label in sorted(sizes, key=lambda label: (sizes[label], label))}
    rank = {label: place for place, label in enumerate(strata)}
    for group in sorted([groups[i] for i in rng.permutation(len(groups)).tolist()], key=lambda group: group[0].site):
        rarest = group[0].label if len(group) == 1 else min((case.label for case in group), key=rank.__getitem__)
        strata[rarest].append(group)
    return {label: members for label, members in strata.items() if members}


def ids(groups: Iterable[Group]) -> set[str]:
    return {case.case_id for group in groups for case in group}


def refuse(names: Collection[str], fault: str, remedy: str) -> None:
    if names:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        raise SplitError(f"{fault} ({', '.join(map(repr, sorted(names)[:5]))}{more}); {remedy}.")
