"""What a user can set. The web form, the API and `--set` all derive from these declarations."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from training.learning.encoders import StainMethod

DesignName = Literal[
    "k-fold", "per-site-k-fold", "site-preserved", "leave-one-site-out", "fine-tune", "fixed-split", "column-split"
]


def setting(default: Any, title: str, description: str, *, advanced: bool = False, **bounds: Any) -> Any:
    extra: dict[str, Any] | None = {"advanced": True} if advanced else None
    return Field(default, title=title, description=description, json_schema_extra=extra, **bounds)


def age_setting() -> Any:
    """For methods that take whole cases."""
    return setting("", "Age column", "The model is compared with one of age alone. If empty, its name finds it.")


class CommonSettings(BaseModel):
    """How cases are split and weighted, whatever the method."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    design: DesignName = setting("k-fold", "Design", "How cases are divided between training and testing.")
    folds: int = setting(5, "Folds", "Each case is tested in exactly one of this many folds.", ge=2, le=20)
    test_share: float = setting(0.2, "Test share", "The share of each class that is tested.", ge=0.05, le=0.8)
    split_column: str = setting("", "Split column", "The column that says train, validation or test for each case.")
    new_site: str = setting("", "New site", "The site to fine-tune and test at; if empty, each site in turn.")
    tune_share: float = setting(
        0.3, "Fine-tuning share", "The share of the new site's cases to learn from.", ge=0.05, le=0.9
    )
    tune_epochs: int = setting(15, "Fine-tuning epochs", "Passes over the new site's share.", ge=1, le=500)
    repeats: int = setting(
        1, "Repeats", "How many times to run the cross-validation, each with new folds.", advanced=True, ge=1, le=20
    )
    seed: int = setting(
        0, "Seed", "The same seed gives the same folds and starting weights.", advanced=True, ge=0, le=2**31 - 1
    )
    unit: Literal["case", "slide"] = setting(
        "case", "Unit", "Whether a case's slides get one prediction together or one each; folds are always by case."
    )
    validation_share: float = setting(
        0.2,
        "Validation share",
        "The share of each fold's training cases held back to choose the epoch and calibrate probabilities.",
        advanced=True,
        ge=0.05,
        le=0.5,
    )
    class_weighting: bool = setting(
        True, "Class weighting", "Give each class the same total weight in the loss, however rare it is."
    )
    target_sensitivity: float = setting(
        0.95,
        "Target sensitivity",
        "Each fold also sets a threshold that reaches this sensitivity on its validation cases.",
        advanced=True,
        ge=0.5,
        le=1,
    )


class SlideFeatureSettings(CommonSettings):
    """For methods that learn from a frozen encoder's patch features."""

    encoder: str = setting("resnet50", "Encoder", "The pretrained network that turns a patch into features.")
    mpp: float = setting(0.5, "Scale (µm/px)", "The scale of the patches: 0.5 is about 20x, 0.25 is 40x.", ge=0.1, le=8)
    stain_normalisation: StainMethod = setting(
        "none", "Stain normalisation", "Map each slide's H&E colours to one fixed target before encoding."
    )


class EpochSettings(CommonSettings):
    """For methods that `EpochTrainer` fits."""

    epochs: int = setting(50, "Epochs", "The most passes over the training cases.", ge=1, le=2000)
    min_epochs: int = setting(
        20,
        "Minimum epochs",
        "Training does not stop early before this many epochs, though it always ends at Epochs.",
        advanced=True,
        ge=0,
        le=2000,
    )
    patience: int = setting(
        10, "Patience", "Stop after this many epochs without a lower validation loss.", advanced=True, ge=1, le=2000
    )
    batch_size: int = setting(8, "Batch size", "Cases or slides per training step.", advanced=True, ge=1, le=256)
    learning_rate: float = setting(5e-4, "Learning rate", "Adam's step size.", advanced=True, gt=0, le=0.1)
    weight_decay: float = setting(1e-5, "Weight decay", "Adam's L2 penalty on the weights.", advanced=True, ge=0, le=1)


class GradientSettings(EpochSettings, SlideFeatureSettings):
    """For networks over bags of features."""

    standardise: bool = setting(
        True,
        "Standardise features",
        "Centre and scale each feature by its mean and spread over the training cases.",
        advanced=True,
    )


class MeanPoolSettings(GradientSettings):
    learning_rate: float = setting(5e-3, "Learning rate", "Adam's step size.", advanced=True, gt=0, le=0.1)


class AttentionSettings(GradientSettings):
    hidden_width: int = setting(
        256,
        "Hidden width",
        "The size of a patch's learnt representation; the attention layers are half as wide.",
        advanced=True,
        ge=16,
        le=2048,
    )
    dropout: float = setting(
        0.25, "Dropout", "The share of hidden values dropped at random in training.", advanced=True, ge=0, le=0.9
    )


class ClamSettings(AttentionSettings):
    branches: Literal["single", "multi"] = setting(
        "single", "Attention branches", "One attention map shared by all classes, or one for each class."
    )
    instance_loss: bool = setting(
        True, "Instance loss", "Also teach the model to tell its most attended patches from its least attended."
    )
    instance_weight: float = setting(
        0.3, "Instance loss weight", "The instance loss's share of the whole loss.", advanced=True, gt=0, lt=1
    )
    instance_patches: int = setting(
        8,
        "Instance patches",
        "How many of the most and of the least attended patches the instance loss uses, up to half the bag.",
        advanced=True,
        ge=1,
        le=256,
    )
