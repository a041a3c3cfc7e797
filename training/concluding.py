"""An experiment's last step: its figures, and whatever else its pages would take long to work out."""

from training import comparing, findings, results
from training.grids.models import Grid
from training.grids.results import Standing
from training.models import Experiment


def conclude(experiment: Experiment) -> None:
    """Gives the experiment its headline, which makes it finished once the caller has saved that."""
    experiment.headline = results.write_metrics(experiment)
    findings.cohort_tables(experiment)
    comparing.folds_of(experiment)
    for grouping in (None, *results.scheme_of(experiment).groupings):
        findings.scored(experiment, grouping)
    for grid in Grid.objects.filter(cells__experiment=experiment).distinct():
        standing = Standing.of(grid)
        for cell in standing.cells:
            if cell.experiment == experiment:
                cell.experiment = experiment
        standing.exhibits()
