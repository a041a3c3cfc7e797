import click

from cases.errors import Refused
from coverslip.commands.import_ import echo_lines
from coverslip.startup import start


@click.command()
@click.argument("cohort_name", metavar="COHORT")
@click.argument("answers", nargs=-1, metavar="[WORDS=TIMEPOINT]...")
def command(cohort_name: str, answers: tuple[str, ...]) -> None:
    """Say which visit the words in scans' names stand for, 0 being the baseline. Lists those still in doubt."""
    start()
    from django.db import transaction

    from cases.lookup import cohort_named
    from mri.corrections import doubted_words, move_to_visit, scans_named

    scans = cohort_named(cohort_name).scans.all()
    with transaction.atomic():
        for answer in answers:
            words, _, timepoint = answer.rpartition("=")
            if not words or not timepoint.isdecimal():
                raise Refused(f"Write '{answer}' as WORDS=TIMEPOINT, such as kontrolle=1.")
            move_to_visit(scans_named(scans, words), int(timepoint), None)
    lines = [f"{words}: {count:,} scan{'s' * (count != 1)} without a visit" for words, count in doubted_words(scans)]
    echo_lines(lines or ["Every scan has its visit."])
