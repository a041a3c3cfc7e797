import re

from django.contrib.auth.models import User

from cases.models import Cohort
from coverslip.demo.model import NAME
from jobs.models import Job
from jobs.operations import cancel, enqueue, retry
from slides.models import Slide
from tests.training.cohorts import fill, start


def test_the_demo_publishes_its_model_and_leads_to_slides_to_try(cohort, folder, work_off, member, signed_in):
    cohort.synthetic = True
    cohort.save()
    experiment, doctor = start(fill(cohort, folder), epochs=2), signed_in(member("pathologist"))
    job = enqueue("demo-model", "Publish", cohort, None, experiment=experiment.pk)
    cancel(experiment.job, None)
    work_off(check=False)
    job.refresh_from_db()
    assert "Resume it under Experiments" in job.error

    for each in (experiment.job, job):
        retry(each, None)
    work_off()
    assert cohort.published_models.get().name == NAME and not Job.objects.exclude(state="done")
    tour = doctor.get(f"/cohorts/{cohort.pk}/").text
    assert f"/?opinion=e{experiment.pk}" in tour and "Get a second opinion" in tour

    real = Cohort.objects.create(name="Real")
    page = signed_in(User.objects.create(username="root", is_superuser=True)).get(f"/cohorts/{real.pk}/second-opinion/")
    assert "No model is published" in page.text

    def askable():
        page = doctor.get(f"/cohorts/{cohort.pk}/second-opinion/").text
        return re.findall('aria-label="Ask about (.+?)"', page), page

    names, page = askable()
    assert names[:2] == ["SYN-NEW-2", "SYN-NEW-1-faded"] and page.count("a training case") == 3
    Slide.objects.filter(name="SYN-NEW-2").update(state="unreadable", reason="It is cut short.")
    fewer, page = askable()
    assert fewer == names[1:] and "It is cut short." in page
