from django.apps import AppConfig


class CoverslipConfig(AppConfig):
    name = "coverslip"

    def ready(self) -> None:
        from cases.access import Role
        from jobs.kinds import Kind, Queue, register

        register("demo", Kind("coverslip.demo.building.build_demo", Queue.BATCH, Role.ADMIN))
        # It waits for a batch job, so it must not take that job's lane.
        register("demo-model", Kind("coverslip.demo.model.publish_model", Queue.IMPORT, Role.ADMIN))
        register("demo-scans", Kind("coverslip.demo.scans.build_scans", Queue.BATCH, Role.ADMIN))
