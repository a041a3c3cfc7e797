from django.apps import AppConfig


class MriConfig(AppConfig):
    name = "mri"

    def ready(self) -> None:
        from cases.access import Role
        from cases.importing import halves
        from cases.traces import deleting
        from jobs.kinds import Kind, Queue, register
        from mri.traces import forget_scans

        deleting.connect(forget_scans)
        halves.register("scans", "mri.importing.half.ScanHalf")
        register("import-scans", Kind("mri.importing.job.work", Queue.IMPORT, Role.ADMIN))
        register("preprocess-visit", Kind("mri.preprocessing_job.work", Queue.INTERACTIVE, Role.PATHOLOGIST))
        register("preprocess-scans", Kind("mri.preprocessing_job.work", Queue.IMPORT, Role.RESEARCHER))
