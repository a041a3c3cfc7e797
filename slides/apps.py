from django.apps import AppConfig


class SlidesConfig(AppConfig):
    name = "slides"

    def ready(self) -> None:
        from cases.access import Role
        from cases.importing import halves
        from cases.traces import deleting
        from jobs.kinds import Kind, Queue, register
        from slides.traces import forget_slides

        deleting.connect(forget_slides)
        halves.register("slides", "slides.importing.half.SlideHalf")
        halves.register("regions", "slides.regions_half.RegionHalf")
        register("import-regions", Kind("slides.regions_half.work", Queue.IMPORT, Role.ADMIN))
        register("prepare-slides", Kind("slides.preparation.work", Queue.IMPORT, Role.RESEARCHER))
