from django.apps import AppConfig
from django.db.models.signals import post_delete


class TrainingConfig(AppConfig):
    name = "training"

    def ready(self) -> None:
        from analytics.studies import sources
        from cases import derived
        from cases.access import Role
        from cases.traces import deleting
        from jobs.kinds import Kind, Queue, register
        from training.scan_maps import forget_pictures
        from training.traces import forget_inputs

        deleting.connect(forget_inputs)
        post_delete.connect(forget_pictures, sender="mri.Scan")
        for owner in ("training.Experiment", "training.CohortRun"):
            post_delete.connect(derived.forget, sender=owner)
        sources.register("training.study_source")
        register("experiment", Kind("training.running.run_experiment", Queue.BATCH, Role.RESEARCHER))
        register("experiment-inputs", Kind("training.running.help_prepare", Queue.BATCH, Role.RESEARCHER))
        register("experiment-folds", Kind("training.running.help_train", Queue.BATCH, Role.RESEARCHER))
        register("encoder-check", Kind("training.encoders.jobs.check_encoder", Queue.BATCH, Role.ADMIN))
        register("feature-import", Kind("training.encoders.importing.import_folder", Queue.BATCH, Role.ADMIN))
        register("feature-export", Kind("training.encoders.jobs.extract_for_export", Queue.BATCH, Role.RESEARCHER))
        register("pretraining", Kind("training.pretraining.running.pretrain", Queue.BATCH, Role.RESEARCHER))
        register("view-preview", Kind("training.pretraining.previewing.preview", Queue.INTERACTIVE, Role.RESEARCHER))
        register("second-opinion", Kind("training.published.judging.consult", Queue.INTERACTIVE, Role.PATHOLOGIST))
        register("judge-files", Kind("training.published.judging.judge_files", Queue.INTERACTIVE, Role.ADMIN))
        register("model-on-cohort", Kind("training.published.judging.run_on_cohort", Queue.BATCH, Role.RESEARCHER))
        register("bundle-import", Kind("training.published.bundles_job.import_bundle", Queue.INTERACTIVE, Role.ADMIN))
        register("slide-heatmap", Kind("training.heatmap_job.make_heatmap", Queue.BATCH, Role.RESEARCHER))
        grad_cam = "training.families.patches.grad_cam_job.make_grad_cam"
        register("grad-cam", Kind(grad_cam, Queue.INTERACTIVE, Role.RESEARCHER))
        register("region-heatmap", Kind("training.heatmap_job.make_heatmap", Queue.INTERACTIVE, Role.RESEARCHER))
