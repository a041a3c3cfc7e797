import json

import click

from coverslip.startup import start


@click.command()
@click.argument("cohort_name", metavar="COHORT")
@click.option("--json", "as_json", is_flag=True, help="Print every slide, scan and task as JSON.")
def command(cohort_name: str, as_json: bool) -> None:
    """Show what a cohort holds, and why any slide or scan is not ready."""
    start()
    from cases.lookup import cohort_named
    from coverslip.commands.import_ import echo_lines, scan_lines
    from mri.status import scan_status
    from slides.status import cohort_status

    status = cohort_status(cohort := cohort_named(cohort_name))
    if as_json:
        click.echo(json.dumps(status | scan_status(cohort)))
        return
    lines = [f"{status['cohort']}: {status['cases']:,} cases, {len(status['slides']):,} slides"]
    lines += [f"{title}: {_counted(status[title.lower()])}" for title in ("Sites", "States")]
    lines += [f"Task {task['name']} (per {task['level']}): {_counted(task['classes'])}" for task in status["tasks"]]
    for slide in status["slides"]:
        if slide["state"] != "ready" or slide["flags"]:
            lines.append(f"  {slide['slide_id']} ({slide['state']}): {slide['reason'] or ', '.join(slide['flags'])}")
    echo_lines(lines + scan_lines(cohort))


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"
