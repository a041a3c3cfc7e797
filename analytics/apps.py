from django.apps import AppConfig
from django.db.models.signals import post_delete


class AnalyticsConfig(AppConfig):
    name = "analytics"

    def ready(self) -> None:
        from analytics.studies.readers import on_accepted
        from analytics.studies.reading import TILE_PREFIX
        from cases import derived
        from cases.invitations import accepted
        from slides.tile_keys import register_key

        register_key(TILE_PREFIX, "analytics.studies.reading.slide_for")
        accepted.connect(on_accepted)
        post_delete.connect(derived.forget, sender="analytics.Study")
